import asyncio
import ssl
from datetime import timedelta
from ipaddress import ip_network

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from standardwebhooks import Webhook as Verifier
from standardwebhooks.webhooks import WebhookVerificationError

from apps.accounts.actors import CLUSTER
from apps.accounts.models import AuditEntry
from apps.jobs.actions import controller
from apps.sandboxes.actions import pausing
from apps.sandboxes.models import Sandbox
from apps.webhooks import actions, addresses, sending
from apps.webhooks.models import Delivery, Webhook
from cubespec.kinds.webhook import EVENTS
from cubespec.tls import Identity
from tests.control.conftest import caller
from tests.support.fakes import delete, fake_node, fresh, priority_class, report, start_all, submit, vacate
from tests.support.html import parsed
from tests.support.receiver import Receiver
from tests.support.waiting import until


@pytest.fixture
def receiver(settings):
    settings.WEBHOOK_RANGES = [ip_network("127.0.0.1")]
    with Receiver() as it:
        yield it


def subscribe(api, url, name="hook", events=EVENTS, **fields):
    answer = api.post("/api/v1/webhooks/", {"name": name, "url": url, "events": list(events), **fields})
    assert answer.status_code == 201, answer.text
    return api.get(f"/api/v1/webhooks/{name}/secret/").json()["secret"]


def send_due():
    for delivery in actions.claim_due({}, 100):
        actions.record_attempt(delivery, asyncio.run(sending.attempt(delivery)))


def let_backoff_pass():
    Delivery.objects.exclude(due_at=None).update(due_at=timezone.now())


def only_delivery(api):
    (delivery,) = api.get("/api/v1/webhooks/hook/deliveries/").json()["results"]
    return delivery


def test_a_sandboxs_life_is_told_with_signatures(api, receiver, running, schedule):
    secret = subscribe(api, f"{receiver.url}/all")
    subscribe(api, f"{receiver.url}/some", "some", ["sandbox.failed"], selector={"app": "b"})
    subscribe(caller("other", "red", role="member"), f"{receiver.url}/foreign")
    fake_node("n1", cpu=1)
    priority_class("high", 10)
    victim = running("victim", cpu=1, env={"KEY": "private"})
    preemptor = submit("preemptor", cpu=1, priority_class="high", labels={"app": "b"})
    schedule()
    vacate(victim)
    schedule()
    start_all()
    report(preemptor, "exited", exit_code=3)
    schedule()
    start_all()
    vacate(pausing.pause_sandbox(CLUSTER, fresh(victim)))
    delete(victim)
    send_due()
    told = [Verifier(secret).verify(body, headers) for headers, body in receiver.at("/all")]
    assert [(it["type"].removeprefix("sandbox."), it["data"]["name"]) for it in told] == [
        ("started", "victim"),
        ("preempted", "victim"),
        ("started", "preemptor"),
        ("failed", "preemptor"),
        ("resumed", "victim"),
        ("paused", "victim"),
        ("deleted", "victim"),
    ]
    assert (told[3]["data"]["exit_code"], "private" in str(told)) == (3, False)
    assert (len(receiver.at("/some")), receiver.at("/foreign")) == (1, [])
    assert secret not in str([*Webhook.objects.values(), *AuditEntry.objects.values()])


@pytest.mark.parametrize(("exit_code", "event"), [(0, "job.completed"), (1, "job.failed")])
def test_a_jobs_end_is_told_once(api, receiver, schedule, exit_code, event):
    subscribe(api, receiver.url, events=EVENTS[:2])
    fake_node("n1")
    api.post("/api/v1/jobs/", {"name": "j", "backoff_limit": 0, "sandbox": {"command": ["work"]}})
    controller.sweep()
    schedule()
    start_all()
    report(Sandbox.objects.get(), "exited", exit_code=exit_code)
    for _ in range(3):
        controller.sweep()
    payload = only_delivery(api)["payload"]
    assert (payload["type"], payload["data"]["name"], payload["data"]["failed"]) == (event, "j", exit_code)


def test_a_binding_asks_nothing_and_a_change_that_is_undone_tells_nothing(api, receiver, schedule):
    subscribe(api, receiver.url)
    fake_node("n1")
    sandbox = submit()
    with CaptureQueriesContext(connection) as queries:
        schedule()
    with transaction.atomic():
        assert report(sandbox, "running").state == "Running"
        transaction.set_rollback(True)
    assert ("webhook" in str(queries.captured_queries), Delivery.objects.count()) == (False, 0)


def test_it_is_retried_with_backoff_given_up_and_sent_again(api, browser, receiver):
    subscribe(api, receiver.url)
    receiver.statuses = [302, *[500] * len(actions.BACKOFF_SECONDS)]
    api.post("/api/v1/webhooks/hook/test/")
    for seconds in actions.BACKOFF_SECONDS:
        earliest = timezone.now() + timedelta(seconds=seconds)
        send_due()
        assert earliest <= Delivery.objects.get().due_at <= timezone.now() + timedelta(seconds=seconds)
        let_backoff_pass()
    send_due()
    delivery = only_delivery(api)
    assert (delivery["state"], [it["status"] for it in delivery["attempts"]][:2]) == ("Failed", [302, 500])
    assert len(delivery["attempts"][0]["answer"]) < sending.KEPT_ANSWER_BYTES
    page = parsed(browser.get(f"/webhooks/{Webhook.objects.get().pk}/").text)
    assert ("<b>no</b>" in page.select_one("tbody summary").text, page.select("tbody b")) == (True, [])

    assert api.post(f"/api/v1/webhooks/hook/deliveries/{delivery['id']}/resend/").status_code == 202
    send_due()
    assert only_delivery(api)["state"] == "Delivered"
    assert {(path, headers["webhook-id"]) for path, headers, _ in receiver.received} == {
        ("/", delivery["message_id"])
    }


def test_one_whose_sender_died_is_due_again_and_a_paused_one_waits(api, receiver):
    subscribe(api, receiver.url, paused=True)
    api.post("/api/v1/webhooks/hook/test/")
    assert actions.claim_due({}, 8) == []
    Webhook.objects.update(paused=False)
    assert [len(actions.claim_due({}, 8)) for _ in range(2)] == [1, 0]
    let_backoff_pass()
    send_due()
    assert only_delivery(api)["state"] == "Delivered"


def test_a_receiver_that_hangs_delays_nobody_else(api, receiver, transactional_db, settings):
    settings.WEBHOOK_TIMEOUT = timedelta(hours=1)
    for name, count in (("hang", 30), ("hook", 20)):
        subscribe(api, f"{receiver.url}/{name}", name)
        for _ in range(count):
            api.post(f"/api/v1/webhooks/{name}/test/")
    sending.Sender().wake()
    until(lambda: Delivery.objects.filter(state="Delivered").count() == 20)
    until(lambda: len(receiver.at("/hang")) == sending.AT_ONCE)
    receiver.ending.set()
    until(lambda: not Delivery.objects.filter(attempts=[]).exists())


def test_no_answer_is_a_failed_attempt(api, receiver, settings):
    settings.WEBHOOK_TIMEOUT = timedelta(seconds=0.2)
    subscribe(api, f"{receiver.url}/hang")
    api.post("/api/v1/webhooks/hook/test/")
    send_due()
    delivery = only_delivery(api)
    assert (delivery["state"], delivery["attempts"][0]["answer"]) == (
        "Pending",
        "No answer came within 0.2 s.",
    )


def test_a_private_address_is_refused_at_each_connection(api, receiver, settings):
    subscribe(api, receiver.url.replace("127.0.0.1", "localhost"))
    for ranges, status in (([ip_network("127.0.0.1")], 204), ([], None)):
        settings.WEBHOOK_RANGES = ranges
        api.post("/api/v1/webhooks/hook/test/")
        send_due()
        assert Delivery.objects.first().attempts[0]["status"] == status
    assert "CUBEWEB_WEBHOOK_RANGES" in Delivery.objects.first().attempts[0]["answer"]
    assert len(receiver.received) == 1
    refused = api.post("/api/v1/webhooks/", {"name": "b", "url": receiver.url, "events": ["job.failed"]})
    assert "not a public address" in refused.json()["fields"]["url"]


def test_which_addresses_count_as_public():
    private = (
        "10.0.0.1 172.16.0.1 192.168.1.1 169.254.169.254 100.64.0.1 127.0.0.2 0.0.0.0 224.0.0.1 240.0.0.1"
    )
    private += " :: ::1 fe80::1 fe80::1%eth0 fd00::1 fec0::1"
    private += " ff02::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1:: ::10.0.0.1"
    assert [it for it in private.split() if addresses.is_allowed(it)] == []
    assert all(map(addresses.is_allowed, ("9.9.9.9", "2620:fe::9", "::ffff:9.9.9.9")))


def test_tls_is_checked_against_the_urls_name(api, receiver, monkeypatch):
    identity, served = Identity.generate("localhost"), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with identity.as_file() as path:
        served.load_cert_chain(path)
    trust = ssl.create_default_context(cadata=identity.certificate)
    monkeypatch.setattr(sending, "_trust", lambda: trust)
    with Receiver(served) as secure:
        for name, host in (("right", "localhost"), ("wrong", "127.0.0.1")):
            subscribe(api, f"https://user:word@{host}:{secure.server_port}/{name}", name)
            api.post(f"/api/v1/webhooks/{name}/test/")
        send_due()
    ((path, headers, _),) = secure.received
    assert (path, headers["Host"]) == ("/right", f"localhost:{secure.server_port}")
    assert headers["Authorization"] == "Basic dXNlcjp3b3Jk"
    assert "CERTIFICATE_VERIFY_FAILED" in Delivery.objects.first().attempts[0]["answer"]


def test_the_old_secret_signs_too_for_a_day(api, receiver):
    old = subscribe(api, receiver.url)
    new = api.post("/api/v1/webhooks/hook/renew-secret/").json()["secret"]
    for _ in range(2):
        api.post("/api/v1/webhooks/hook/test/")
        send_due()
        Webhook.objects.update(renewed_at=timezone.now() - actions.OLD_SECRET_SIGNS_FOR)
    first, second = ((body, headers) for headers, body in receiver.at("/"))
    assert Verifier(old).verify(*first) == Verifier(new).verify(*first)
    assert Verifier(new).verify(*second)["type"] == "webhook.test"
    with pytest.raises(WebhookVerificationError):
        Verifier(old).verify(*second)


def test_what_is_kept_is_bounded(api, receiver, monkeypatch):
    monkeypatch.setattr(actions, "MOST_FINISHED", 2)
    monkeypatch.setattr(actions, "MOST_PENDING", 3)
    subscribe(api, receiver.url)
    ids = [api.post("/api/v1/webhooks/hook/test/").json()["id"] for _ in range(8)]
    Delivery.objects.filter(pk__in=ids[:4]).update(due_at=None, state="Delivered")
    actions.prune()
    assert sorted(Delivery.objects.values_list("pk", flat=True)) == ids[2:4] + ids[5:]
    new = {"url": receiver.url, "events": ["job.failed"]}
    statuses = [api.post("/api/v1/webhooks/", new | {"name": f"h{it}"}).status_code for it in range(20)]
    assert statuses == [201] * 19 + [409]
