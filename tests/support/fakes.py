"""Fake nodes: rows made through the real actions, with the test reporting in a node's place."""

import hashlib

from django.utils import timezone
from rest_framework.test import APIClient

from apps.accounts.actors import CLUSTER
from apps.common.errors import parse
from apps.nodes import actions as node_actions
from apps.nodes.models import Node
from apps.sandboxes.actions import priority_classes, quotas, reports, requests, volumes
from apps.sandboxes.actions.deadlines import enforce_deadlines
from apps.sandboxes.models import Blob, PriorityClass, Sandbox, Volume
from cubespec.messages import PROTOCOL_HEADER, PROTOCOL_VERSION, Heartbeat, Registration, Report, TemplateSpec
from cubespec.quotas import NewQuota
from cubespec.requests import NewSandbox, NodeChange
from cubespec.resources import parse_resources
from cubespec.version import VERSION

BASE_KEY = TemplateSpec(name="base", image="base", limits={}).key


def registration(name, *, cpu=4, memory="64Gi", pods=110, labels=None, extra=None, **facts):
    resources = parse_resources({"cpu": cpu, "memory": memory, "disk": "1Ti", "pods": pods, **(extra or {})})
    defaults = {
        "protocol": PROTOCOL_VERSION,
        "architecture": "amd64",
        "accelerator": "tcg",
        "accelerator_reason": "it is fake",
        "hypervisor": "none",
        "software_version": VERSION,
        "platform": "fake",
        "vm_memory_cap": 4 * resources["memory"],
        "max_starts": 1000,
        "cpu_enforcement": "none",
        "gateway": f"local:{name}.sock",
        "gateway_secret": "fake",
    }
    return Registration(labels=labels or {}, capacity=resources, allocatable=resources, **defaults | facts)


def fake_node(name, **facts):
    token = node_actions.enroll(CLUSTER, name)
    node = node_actions.register(Node.objects.get(name=name), registration(name, **facts))
    heartbeat(node)
    node.refresh_from_db()
    node.token = token
    return node


def heartbeat(node, **fields):
    node_actions.record_heartbeat(node, Heartbeat(**{"usage": {}, "snapshots": []} | fields))


def as_node(node, protocol=PROTOCOL_VERSION):
    """A client of the routes that nodes call."""
    client = APIClient(headers={"Authorization": f"Bearer {node.token}", PROTOCOL_HEADER: str(protocol)})
    client.default_format = "json"
    return client


def change_node(node, **change):
    node_actions.change_node(CLUSTER, node, parse(NodeChange, change))


def priority_class(name, value, **fields):
    priority_classes.save_priority_class(CLUSTER, PriorityClass(name=name, value=value, **fields))


def set_quota(**bounds):
    quotas.set_quota(CLUSTER, CLUSTER.project(), parse(NewQuota, bounds))


def volume(name, size=1 << 30):
    volumes.save_volume(CLUSTER, row := Volume(project=CLUSTER.project(), name=name, size=size))
    return row


def submit(name=None, *, cpu=None, **fields):
    wish = {"name": name, **({"requests": {"cpu": cpu}} if cpu is not None else {}), **fields}
    return requests.create_sandbox(CLUSTER, parse(NewSandbox, wish))[0]


def delete(sandbox, **options):
    return requests.delete_sandbox(CLUSTER, sandbox, **options)


def fresh(sandbox):
    return Sandbox.objects.select_related("node").get(pk=sandbox.pk)


def where(sandbox):
    now = fresh(sandbox)
    return now.state, now.node and now.node.name


def report(sandbox, outcome, **details):
    now = fresh(sandbox)
    reports.record_report(now.node, now.pk, Report(generation=now.generation, outcome=outcome, **details))
    return fresh(sandbox)


def fake_state(sandbox):
    def blob(name):
        digest = hashlib.sha256(name.encode()).hexdigest()
        return Blob.objects.get_or_create(pk=digest, size=1 << 20, defaults={"verified_at": timezone.now()})[
            0
        ].pk

    own = {
        name: blob(f"{name} {sandbox.pk} {sandbox.pauses}") for name in ("devices", "memory", "disk", "log")
    }
    return {"format": 1, "cpus": 1, "base": {name: blob(name) for name in ("image", "memory", "disk")}, **own}


def save(sandbox):
    now = fresh(sandbox)
    return report(now, "saved", pause=now.pauses, saved=fake_state(now))


def vacate(sandbox):
    """Do all that a node is asked to do with a sandbox that must leave it."""
    if fresh(sandbox).state == "Pausing":
        save(sandbox)
    return report(sandbox, "stopped")


def start_all():
    for sandbox in Sandbox.objects.filter(state="Starting"):
        report(sandbox, "running")


def reasons(sandbox):
    return list(sandbox.events.values_list("reason", flat=True))


def let_pass(sandbox, column):
    assert Sandbox.objects.filter(pk=sandbox.pk).exclude(**{column: None}).update(**{column: timezone.now()})
    enforce_deadlines()
