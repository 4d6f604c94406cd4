import json
import re
import subprocess
from datetime import timedelta
from urllib.parse import urlsplit

import httpx
import pytest
from django.contrib.auth.models import User
from django.core.exceptions import ImproperlyConfigured
from django.test import Client

from apps.accounts import actions, login_links
from apps.accounts.actors import CLUSTER
from apps.accounts.models import AuditEntry, Membership, Project, Token
from cubeweb import sign_on
from tests.control.conftest import browser_of, caller
from tests.support.cluster import CUBEWEB, clean_environment
from tests.support.html import errors_of, fields_of, parsed
from tests.support.oidc import Provider

GROUPS = {"ml": "default:member", "leads": "default:admin evals:viewer absent:admin", "infra": "operator"}


@pytest.fixture(scope="module")
def running_provider(tmp_path_factory):
    with Provider(tmp_path_factory.mktemp("provider"), "http://testserver/login/sso/callback/") as it:
        yield it


@pytest.fixture
def provider(running_provider, settings, monkeypatch):
    for name, value in (running_provider.settings | {"CUBEWEB_OIDC_GROUPS": json.dumps(GROUPS)}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    settings.SIGN_ON = sign_on.from_environment()
    Project.objects.create(name="evals")
    actions.create_operator(CLUSTER, "admin", "a long phrase")
    return running_provider


def way_back(browser, start="/login/sso/"):
    """The address at which the provider sends the browser back."""
    url = browser.get(start)["Location"]
    with httpx.Client(trust_env=False) as there:
        while urlsplit(url).hostname == "127.0.0.1":
            url = str(there.get(url).next_request.url)
    return url


def sign_on_as(provider, sub, **claims):
    provider.expects(sub, **claims)
    browser = Client()
    return browser, browser.get(way_back(browser))


def roles(name):
    return dict(Membership.objects.filter(user__username=name).values_list("project__name", "role"))


def test_groups_give_roles_and_are_read_again_at_each_login(provider):
    browser, answer = sign_on_as(provider, "s1", preferred_username="Dev", groups=["ml", "leads", "other"])
    assert (answer["Location"], roles("dev")) == ("/", {"default": "admin", "evals": "viewer"})
    assert browser.get("/api/v1/whoami/").json()["user"] == "dev"
    assert "Change your password" not in browser.get("/").text
    assert 11 * 3600 < browser.session.get_expiry_age() <= 12 * 3600
    user = User.objects.get(username="dev")
    actions.issue_token(
        CLUSTER, Token(name="t", user=user, project=Project.objects.get(name="evals"), scope="read")
    )

    sign_on_as(provider, "s1", preferred_username="renamed", groups=["ml", "infra"])
    assert (roles("dev"), Token.objects.count()) == ({"default": "member"}, 0)
    assert User.objects.get(username="dev").is_superuser

    later, answer = sign_on_as(provider, "s1", groups=[])
    assert (answer.status_code, roles("dev"), later.get("/").status_code) == (403, {}, 302)
    assert not User.objects.get(username="dev").is_superuser
    assert browser.get("/api/v1/sandboxes/", {"project": "default"}).json()["results"] == []
    assert AuditEntry.objects.filter(actor="single sign-on", action="membership.delete").count() == 2


def test_a_name_or_an_address_never_opens_somebody_elses_account(provider):
    User.objects.filter(username="admin").update(email="admin@example.org")
    claims = {"preferred_username": "ADMIN", "email": "admin@example.org", "groups": ["ml"]}
    for sub, verified, name, address in (
        ("a", False, "admin-2", ""),
        ("b", True, "admin-3", "admin@example.org"),
    ):
        browser, _ = sign_on_as(provider, sub, **claims, email_verified=verified)
        assert browser.get("/api/v1/whoami/").json().items() >= {"user": name, "operator": False}.items()
        assert User.objects.get(username=name).email == address


def test_an_operator_links_a_user_whose_own_roles_then_stay(provider, api):
    api.post("/api/v1/users/", {"username": "old", "subject": "s2"})
    api.post("/api/v1/members/", {"user": "old", "project": "evals", "role": "admin"})
    for groups, expected in ((["leads"], {"default": "admin", "evals": "admin"}), ([], {"evals": "admin"})):
        assert (sign_on_as(provider, "s2", groups=groups)[1].status_code, roles("old")) == (302, expected)
    assert api.post("/api/v1/users/", {"username": "other", "subject": "s2"}).json()["fields"].keys() == {
        "subject"
    }
    assert not User.objects.filter(username="other").exists()
    api.patch("/api/v1/users/old/", {"active": False})
    assert "locked your account" in sign_on_as(provider, "s2", groups=["ml"])[1].text


def test_a_role_from_a_group_is_not_changed_by_hand(provider, api):
    sign_on_as(provider, "s1", groups=["ml"])
    answer = api.patch(f"/api/v1/members/{Membership.objects.get().pk}/", {"role": "admin"})
    assert (answer.status_code, "follows their groups" in answer.text) == (409, True)


def test_nobody_is_made_for_a_stranger_or_a_refusal(provider):
    assert "None of your groups" in sign_on_as(provider, "s3", groups=["sales"])[1].text
    assert "access_denied" in sign_on_as(provider, None)[1].text
    assert User.objects.count() == 1


def test_the_way_back_works_once_and_only_in_the_browser_that_left(provider):
    provider.expects("s1", groups=["ml"])
    browser = Client()
    url = way_back(browser, "/login/sso/?next=/jobs/")
    assert Client().get(url).status_code == 403
    assert browser.get(url)["Location"] == "/jobs/"
    assert browser.get(url).status_code == 403
    assert browser.get(way_back(browser, "/login/sso/?next=https://elsewhere.invalid/"))["Location"] == "/"


def test_failed_sign_ons_are_throttled_and_good_ones_are_not(provider):
    for _ in range(actions.TRIES_FOR_A_USER + 1):
        assert sign_on_as(provider, "s1", groups=["ml"])[1].status_code == 302
    tries = range(actions.TRIES_FROM_AN_ADDRESS + 1)
    statuses = [Client().get("/login/sso/callback/", {"state": it, "code": "x"}).status_code for it in tries]
    assert statuses == [403] * actions.TRIES_FROM_AN_ADDRESS + [429]


def test_a_provider_that_is_down_or_is_another_is_named_as_the_cause(provider, settings, monkeypatch):
    for issuer in ("http://127.0.0.1:9", provider.url.replace("127.0.0.1", "localhost")):
        monkeypatch.setenv("CUBEWEB_OIDC_ISSUER", issuer)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1,localhost")
        settings.SIGN_ON = sign_on.from_environment()
        answer = Client().get("/login/sso/")
        assert (answer.status_code, "provider cannot be used" in answer.text) == (503, True)


@pytest.mark.parametrize("path", ["/login/", "/admin/login/"])
def test_with_passwords_off_a_link_from_the_shell_is_the_way_in(provider, settings, path, monkeypatch):
    settings.PASSWORD_LOGIN, browser = False, Client()
    assert not parsed(browser.get(path).text).select("[type=password]")
    assert (
        "does not take passwords"
        in browser.post(path, {"username": "admin", "password": "a long phrase"}).text
    )
    link = f"/login/link/?code={login_links.make(User.objects.get())}"
    assert (browser.get(link).status_code, browser.get("/").status_code) == (200, 302)
    assert (browser.post(link).status_code, browser.get("/users/").status_code) == (302, 200)
    assert Client().post(link).status_code == 403
    monkeypatch.setattr(login_links, "LIFETIME", timedelta(seconds=-1))
    assert Client().post(f"/login/link/?code={login_links.make(User.objects.get())}").status_code == 403


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        ("CUBEWEB_OIDC_GROUPS", "ml=research:member", "must be JSON"),
        ("CUBEWEB_OIDC_GROUPS", '{"ml": "research:owner"}', "PROJECT:ROLE"),
        ("CUBEWEB_OIDC_ISSUER", "http://login.example.org", "https://"),
        ("CUBEWEB_OIDC_CLIENT_ID", "", "needs CUBEWEB_OIDC_CLIENT_ID"),
    ],
)
def test_a_wrong_setting_is_named(provider, monkeypatch, name, value, said):
    monkeypatch.setenv(name, value)
    with pytest.raises(ImproperlyConfigured, match=said):
        sign_on.from_environment()


def test_users_have_routes_for_operators(api):
    assert api.post("/api/v1/users/", {"username": "Émile.x", "password": "a long phrase"}).status_code == 201
    for name in ("émile.X", "OPERATOR"):
        assert "only in case" in api.post("/api/v1/users/", {"username": name}).json()["fields"]["username"]
    assert "only in case" in api.patch("/api/v1/users/Émile.x/", {"username": "Operator"}).text
    assert api.patch("/api/v1/users/Émile.x/", {"username": "émile.x", "operator": True}).json()["operator"]
    assert User.objects.get(username="émile.x").check_password("a long phrase")
    assert [it["username"] for it in api.get("/api/v1/users/").json()["results"]] == ["operator", "émile.x"]
    assert caller("lead", role="admin").get("/api/v1/users/").status_code == 403
    assert api.delete("/api/v1/users/émile.x/").status_code == 204
    assert api.delete("/api/v1/users/operator/").status_code == 409


def test_a_laptop_gets_a_token_through_the_browser(server, tmp_path):
    browser, env = (
        browser_of(caller("dev", role="member").user),
        clean_environment(CUBEWEB_HOME=tmp_path / "new"),
    )
    Token.objects.all().delete()

    def cubeweb(*words):
        return subprocess.run([*CUBEWEB, *words], env=env, capture_output=True, text=True)

    command = [*CUBEWEB, "auth", "login", f"http://{server}/", "--no-browser"]
    with subprocess.Popen(
        command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as login:
        said = "".join(login.stderr.readline() for _ in range(3))
        code, link = re.search(r"code (\S+) .*(/authorize/\S+)", said, re.DOTALL).groups()
        form = fields_of(browser.get(link).text)
        assert errors_of(browser.post(link, form | {"code": "0000-0000"}).text).keys() == {"Code"}
        assert not Token.objects.exists()
        assert browser.post(link, form | {"code": code.lower(), "scope": "write"}).status_code == 302
        assert login.communicate()[0] == f"Logged in to http://{server} as dev, in project default.\n"
    secret = re.search(r"CUBEWEB_TOKEN=(\S+)", cubeweb("auth", "env").stdout)[1]
    assert secret not in said
    assert Token.objects.get().expires_at
    assert (tmp_path / "new/login.json").stat().st_mode & 0o077 == 0
    assert "default" in cubeweb("get", "projects").stdout
    assert (cubeweb("auth", "logout").stderr, Token.objects.count()) == ("", 0)
    assert "No cluster is known" in cubeweb("get", "projects").stderr
