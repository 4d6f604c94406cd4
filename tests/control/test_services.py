"""The names and routes that nodes are given for their guests."""

import pytest

from apps.accounts.actors import CLUSTER
from apps.sandboxes.actions import pausing
from cubespec import peers
from cubespec.export import as_manifest
from cubespec.tls import Identity
from tests.support.fakes import as_node, fake_node, fresh, report, vacate
from tests.support.manifests import apply, manifest, refusal

SECRET = "the node's secret"
APP = {"app": "cache"}


class Asking:
    def __init__(self, node):
        self.client = as_node(node)
        listener = {
            "host": "127.0.0.1",
            "port": 9,
            "secret": SECRET,
            "certificate": Identity.generate("n").certificate,
        }
        assert self.client.post("/node/v1/peer/", listener).status_code == 204

    def addresses(self, caller, name):
        return self.client.post(f"/node/v1/sandboxes/{caller.pk}/names/", {"name": name}).json()["addresses"]

    def route(self, caller, address):
        answer = self.client.post(f"/node/v1/sandboxes/{caller.pk}/routes/", {"address": address})
        return peers.Route.model_validate(answer.json())

    def reaches(self, caller, address):
        return {it.ticket.sandbox: it.ticket.ports for it in self.route(caller, address).endpoints}


@pytest.fixture
def node():
    return Asking(fake_node("n1"))


def service(api, **spec):
    apply(
        api,
        manifest("Service", "cache", {"selector": APP, "ports": [{"port": 80, "targetPort": "main"}]} | spec),
    )
    return api.get("/api/v1/services/cache/").json()


def test_a_service_leads_to_its_ready_sandboxes_and_only_in_its_project(api, node, running):
    address = service(api)["address"]
    api.post("/api/v1/projects/", {"name": "third"})
    ready, unready = (running(labels=APP, port_names={"main": 6379}) for _ in range(2))
    report(unready, "running", ready=False)
    running(labels=APP, network={"offline": True})
    caller, stranger = running(), running(project="third", labels=APP)
    for name in ("cache", "cache.default", "cache.default.svc", "cache.default.svc.cluster.local"):
        assert peers.may_be_internal(name, "default")
        assert (node.addresses(caller, name), node.addresses(stranger, name)) == ([address], [])
    assert (node.reaches(caller, address), node.reaches(stranger, address)) == (
        {ready.pk: {"TCP/80": 6379}},
        {},
    )
    assert not peers.may_be_internal("api.example.org", "default")
    elsewhere = as_node(fake_node("n2")).post(f"/node/v1/sandboxes/{caller.pk}/routes/", {"address": address})
    assert elsewhere.status_code == 409


def test_a_ticket_holds_only_as_it_was_signed(api, node, running):
    address, server = service(api)["address"], running(labels=APP, port_names={"main": 1})
    ticket = node.route(server, address).endpoints[0].ticket
    assert (ticket.is_valid(SECRET), ticket.is_valid("another node's")) == (True, False)
    for change in ({"ports": None}, {"sandbox": "other"}, {"generation": 9}, {"expires": ticket.expires + 1}):
        assert not ticket.model_copy(update=change).is_valid(SECRET)
    assert not ticket.model_copy(update={"expires": 1}).signed(SECRET).is_valid(SECRET)


def test_a_connection_waits_for_an_evicted_sandbox_but_not_for_a_paused_one(api, node, running):
    address, server, caller = service(api)["address"], running(labels=APP, port_names={"main": 1}), running()
    pausing.evict(fresh(server), "Preempted", "")
    vacate(server)
    route = node.route(caller, address)
    assert (fresh(server).state, route.may_wait("TCP", 80), route.may_wait("TCP", 81)) == (
        "Pending",
        True,
        False,
    )
    pausing.pause_sandbox(CLUSTER, server)
    assert node.route(caller, address) == peers.Route()


def test_a_sandboxs_own_address_opens_what_its_network_or_headless_service_does(api, node, running):
    server = running("db-0", labels=APP, port_names={"main": 6379}, private_network="lab")
    near, far = running(private_network="lab"), running(private_network="other")
    (address,) = node.addresses(near, "db-0")
    assert (node.addresses(near, server.pk), node.addresses(far, "db-0")) == ([address], [])
    assert (node.reaches(near, address), node.reaches(far, address)) == ({server.pk: None}, {})
    assert service(api, clusterIP="None")["address"] is None
    assert node.addresses(far, "cache") == node.addresses(far, "db-0.cache.default") == [address]
    assert node.reaches(far, address) == {server.pk: {"TCP/6379": 6379}}


def test_a_services_export_applies_again_and_keeps_its_address(api):
    made = service(
        api, type="LoadBalancer", sessionAffinity="ClientIP", ports=[{"port": 53, "protocol": "UDP"}]
    )
    assert apply(api, as_manifest("services", made)) == ["unchanged"]
    assert service(api)["address"] == made["address"]
    assert apply(api, manifest("Service", "s", {"ports": [{"port": 1, "protocol": "SCTP"}]})) == []
    assert "give at least one port" in refusal(api, manifest("Service", "s", {"selector": APP}))


def test_a_sandbox_keeps_a_bounded_list_of_hosts(api, node, running):
    sandbox = running()
    for first in (0, 90):
        contacts = [{"host": f"h{it}", "is_refused": False} for it in range(first, first + 100)]
        node.client.post(f"/node/v1/sandboxes/{sandbox.pk}/hosts/", {"contacts": contacts})
    listed = api.get(f"/api/v1/sandboxes/{sandbox.pk}/hosts/").json()["results"]
    assert [it["host"] for it in listed] == [f"h{it}" for it in range(189, 89, -1)]
