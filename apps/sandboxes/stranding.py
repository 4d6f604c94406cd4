"""Counts the saved state that depends on each version of QEMU."""

from collections import Counter

from django.db.models import Count, Model
from django.db.models.fields.json import KT

from apps.nodes.models import Node
from apps.sandboxes.models import Sandbox, Snapshot
from cubespec.platforms import Description


def states_by_qemu() -> Counter[str]:
    """Paused sandboxes and snapshots that no other machine's node could load.

    It reads only columns that every release has, since it is run before an upgrade's migrations too.
    """
    counts: Counter[str] = Counter()
    models: tuple[type[Model], ...] = Sandbox, Snapshot
    for model in models:
        rows = model._default_manager.order_by().annotate(text=KT("saved_state__platform")).values("text")
        for row in rows.annotate(count=Count("pk")):
            if saved := Description.parse(row["text"] or ""):
                counts[saved.qemu] += row["count"]
    for hypervisor in Node.objects.exclude(certificate="").values_list("hypervisor", flat=True):
        del counts[hypervisor.rpartition(".")[0]]
    return counts
