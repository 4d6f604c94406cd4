"""The outside hosts that sandboxes reached, or were refused."""

from typing import Any

from django.db import transaction
from django.utils import timezone

from apps.common import live
from apps.nodes.models import Node
from apps.sandboxes.models import HostLog, Sandbox
from cubespec.messages import KEPT_HOSTS, HostReport


@transaction.atomic
def record_hosts(node: Node, sandbox_id: str, report: HostReport) -> None:
    """It keeps the newest, and each host once with each outcome."""
    if not node.sandboxes.filter(pk=sandbox_id).exists():
        return
    log, _ = HostLog.objects.select_for_update().get_or_create(sandbox_id=sandbox_id)
    now = timezone.now().isoformat(timespec="seconds")
    new = {
        (it.host, it.is_refused): {"host": it.host, "refused": it.is_refused, "at": now}
        for it in report.contacts
    }
    kept = [it for it in log.entries if (it["host"], it["refused"]) not in new]
    log.entries = [*reversed(new.values()), *kept][:KEPT_HOSTS]
    log.save()
    live.touch("hostlog")


def hosts_of(sandbox: Sandbox) -> list[dict[str, Any]]:
    """The newest is first."""
    return HostLog.objects.filter(sandbox=sandbox).values_list("entries", flat=True).first() or []
