from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.db.models import F
from django.test import Client

from apps.accounts import actions
from apps.accounts.models import AuditEntry, LoginAttempt
from tests.support.html import errors_of

PASSWORD = "a long phrase"


@pytest.fixture(autouse=True)
def dev():
    return User.objects.create_superuser("dev", password=PASSWORD)


def log_in(password=PASSWORD, username="dev", address="192.0.2.1", path="/login/"):
    return Client().post(path, {"username": username, "password": password}, REMOTE_ADDR=address)


@pytest.mark.parametrize("path", ["/login/", "/admin/login/"])
def test_after_five_wrong_passwords_even_the_right_one_must_wait(path):
    assert not any("Too many" in log_in("wrong", path=path).text for _ in range(5))
    assert "Try again in 15 min" in log_in(path=path).text
    assert log_in(address="192.0.2.2", path=path).status_code == 302
    LoginAttempt.objects.update(at=F("at") - timedelta(minutes=15))
    assert log_in(path=path).status_code == 302


def test_one_network_cannot_try_many_names():
    for number in range(actions.TRIES_FROM_AN_ADDRESS):
        log_in("wrong", f"user{number}", f"2001:db8::{number + 1}")
    assert "Too many" in log_in(address="2001:db8::ffff").text


def test_a_login_clears_only_its_own_failures_and_is_audited():
    log_in("wrong")
    log_in("wrong", "other")
    log_in()
    assert [it.username for it in LoginAttempt.objects.all()] == ["other"]
    assert AuditEntry.objects.values_list("actor", "action").get() == ("dev", "user.login")


def test_a_new_password_ends_the_other_sessions(dev):
    here, there = Client(), Client()
    for client in (here, there):
        client.force_login(dev)
    typed = {"present": PASSWORD, "password": "another phrase", "again": "another phrase"}
    assert errors_of(here.post("/password/", typed | {"present": "no"}).text).keys() == {"Present password"}
    assert errors_of(here.post("/password/", typed | {"password": "1", "again": "1"}).text).keys() == {
        "New password"
    }
    here.post("/password/", typed)
    assert [client.get("/").status_code for client in (here, there)] == [200, 302]
    assert "phrase" not in str(AuditEntry.objects.values().get(action="user.change_password"))
