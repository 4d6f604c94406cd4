"""Many fake nodes and sandboxes, written in bulk."""

from django.utils import timezone

from apps.accounts.actors import CLUSTER
from apps.accounts.models import AuditEntry
from apps.nodes.models import Node
from apps.sandboxes import admission
from apps.sandboxes.models import Event, Sandbox
from cubespec.labels import HOSTNAME
from cubespec.requests import NewSandbox
from tests.support.fakes import BASE_KEY, registration

COPIED = [
    it.attname
    for it in Sandbox._meta.concrete_fields
    if it.name not in ("id", "name", "created_at", "labels")
]


def add_nodes(count):
    facts = registration("fake", cpu=64, memory="256Gi").model_dump(exclude={"protocol", "labels"})
    base = {
        "template": "base",
        "key": BASE_KEY,
        "cpus": 1,
        "memory": 1 << 29,
        "disk": 1 << 32,
        "state": "Ready",
    }
    facts |= {
        "ready": True,
        "reason": "HeartbeatReceived",
        "snapshots": [base | {"message": "", "stored_bytes": 1 << 28, "boot_seconds": 1, "spares": 0}],
    }
    first = Node.objects.count()
    return Node.objects.bulk_create(
        Node(
            name=f"fake-{it}",
            token_digest=str(it),
            labels={HOSTNAME: f"fake-{it}", "zone": f"z{it % 3}"},
            **facts,
        )
        for it in range(first, first + count)
    )


def add_sandboxes(count, nodes=(), projects=("default",), **fields):
    """Of varied sizes: running on these nodes in turn, or pending."""
    models = [
        admission.admit(
            CLUSTER.project(project),
            NewSandbox(requests={"cpu": f"{100 * (1 + it % 7)}m", "memory": f"{128 * (1 + it % 3)}Mi"}),
        )
        for it in range(21)
        for project in projects
    ]
    first, now, rows = Sandbox.objects.count(), timezone.now(), []
    for number in range(first, first + count):
        own = {name: getattr(models[number % len(models)], name) for name in COPIED} | fields
        if nodes:
            own |= {"state": "Running", "node_id": nodes[number % len(nodes)].pk, "generation": 1}
            own |= dict.fromkeys(("placed_at", "started_at", "ready_at"), now)
        rows.append(Sandbox(name=f"s{number}", labels={"app": f"app-{number % 50}"}, created_at=now, **own))
    return Sandbox.objects.bulk_create(rows, batch_size=2000)


def add_crowd(node_count, sandbox_count, projects):
    """A tenth of them waits. Each has its events and its audit entry."""
    nodes, waiting = add_nodes(node_count), sandbox_count // 10
    sandboxes = add_sandboxes(sandbox_count - waiting, nodes, projects)
    sandboxes += add_sandboxes(waiting, (), projects, reason="Unschedulable", message="No node has room.")
    Event.objects.bulk_create(
        Event(sandbox=it, project_id=it.project_id, reason=reason, message="It happened.")
        for it in sandboxes
        for reason in ("Created", "Scheduled", "Started")
    )
    AuditEntry.objects.bulk_create(
        AuditEntry(actor="dev", project_id=it.project_id, action="sandbox.create", target=str(it))
        for it in sandboxes
    )
