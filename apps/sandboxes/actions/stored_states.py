"""Which files of the store a sandbox keeps. A part of a layered state goes as soon as nothing links to it."""

from collections.abc import Collection

from django.db import transaction

from apps.common import hints
from apps.sandboxes.actions import blobs, changes
from apps.sandboxes.models import Blob, Sandbox, Snapshot
from apps.sandboxes.saved import Saved
from cubespec.messages import StoredState


def link(sandbox: Sandbox, digests: Collection[str]) -> None:
    links = Sandbox.blobs.through
    links.objects.bulk_create(
        (links(sandbox_id=sandbox.pk, blob_id=it) for it in digests), ignore_conflicts=True
    )


@transaction.atomic
def link_upload(sandbox: Sandbox, digest: str) -> bool:
    """False if the sandbox has ended during the upload, since nothing would then remove the link."""
    now = changes.lock_one(pk=sandbox.pk)
    if is_wanted := bool(now and (not now.ended_at or now.held_states.exists())):
        link(sandbox, [digest])
    return is_wanted


@transaction.atomic
def link_part(sandbox: Sandbox, digest: str) -> None:
    """No other pause can be counting on a new part, so from here on only its links keep it."""
    if link_upload(sandbox, digest):
        Blob.objects.filter(pk=digest).update(used_at=blobs.LONG_AGO)


def link_only(sandbox: Sandbox, digests: Collection[str]) -> None:
    links = Sandbox.blobs.through.objects.filter(sandbox=sandbox)
    linked = set(links.values_list("blob", flat=True))
    link(sandbox, set(digests) - linked)
    if superseded := linked - set(digests):
        links.filter(blob__in=superseded).delete()
        hints.send_on_commit("scheduling.prune_store", sorted(superseded), queue="builds")


def needed_by(sandbox: Sandbox) -> set[str]:
    states = filter(None, map(Saved.read, (sandbox.saved_state, sandbox.checkpoint)))
    return {digest for it in states for digest in it.digests}


def checked(state: StoredState, node: str, platform: str) -> Saved | None:
    """None if the store lacks a part. Its files stay locked until the transaction ends."""
    wanted = state.own_digests | state.base.digests
    rows = Blob.objects.select_for_update(no_key=True).order_by("pk").filter(pk__in=wanted)
    sizes = dict(rows.exclude(verified_at=None).values_list("pk", "size"))
    if len(sizes) < len(wanted):
        return None
    size = sum(sizes[it] for it in state.own_digests)
    return Saved(state.model_dump(mode="json"), str(state.platform or platform), node, size)


def give_to(snapshot: Snapshot, saved: Saved) -> None:
    """It is ready once the store has the state."""
    snapshot.saved_state = saved.stored(generation=None, from_disk=False)
    snapshot.state = Snapshot.State.SAVING if saved.held else Snapshot.State.READY
    snapshot.save()
    snapshot.blobs.set(Blob.objects.filter(pk__in=saved.digests))
