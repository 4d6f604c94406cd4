"""The SDK's writes. Each is one of the usual actions, and what the SDK's own row must remember of it."""

from datetime import timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone

from apps.accounts.actors import Actor
from apps.accounts.audit import audit_use
from apps.accounts.models import Role
from apps.common.errors import Conflict, Missing, Refusal
from apps.e2b import sdk_requests
from apps.e2b.models import SdkOptions
from apps.e2b.wire import patience
from apps.sandboxes.actions import changes, pausing, requests
from apps.sandboxes.for_guests import availability
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import State
from apps.secrets.values import what_is_missing
from cubespec.reasons import Reason

# If the web process dies while it waits for a sandbox, the sweep removes that this much later.
ABANDONED_AFTER_SECONDS = 15
ALREADY_PAUSED = "already_paused"


def find(actor: Actor, sandbox_id: str) -> Sandbox:
    sandbox = availability.load(sandbox_id) if sandbox_id.isalnum() else None
    if (
        not sandbox
        or availability.is_gone(sandbox)
        or not actor.projects().filter(pk=sandbox.project_id).exists()
    ):
        raise Missing(f"Sandbox {sandbox_id[:100]} was not found.")
    return sandbox


def options_of(sandbox: Sandbox) -> SdkOptions:
    return SdkOptions.objects.filter(sandbox=sandbox).first() or SdkOptions(sandbox=sandbox)


def _remember(sandbox: Sandbox, **fields: Any) -> None:
    SdkOptions.objects.update_or_create(sandbox=sandbox, defaults=fields)


@transaction.atomic
def create(actor: Actor, asked: sdk_requests.Create, key: str) -> Sandbox:
    request = sdk_requests.as_request(actor, asked, patience() + ABANDONED_AFTER_SECONDS)
    sandbox, new = requests.create_sandbox(actor, request, key)
    if new:
        if missing := what_is_missing(sandbox):  # Its caller would only wait, and give up.
            raise Refusal(missing)
        network = asked.network.model_dump(by_alias=True, exclude_none=True)
        SdkOptions.objects.create(
            sandbox=sandbox,
            network=network,
            **asked.model_dump(include={"allow_internet_access", "auto_pause_memory"}),
        )
    return sandbox


def inherit_options(parent: Sandbox, forks: list[Sandbox]) -> None:
    options = options_of(parent)
    for fork in forks:
        _remember(
            fork,
            **{it: getattr(options, it) for it in ("network", "allow_internet_access", "auto_pause_memory")},
        )


@transaction.atomic
def pause(actor: Actor, sandbox: Sandbox, *, memory: bool) -> Sandbox:
    """Memory is saved either way. Without it, the next resume boots from the disk."""
    if (sandbox := changes.locked(sandbox)).state == State.PAUSED and not sandbox.is_asleep:
        raise Conflict("The sandbox is already paused.", code=ALREADY_PAUSED)
    _remember(sandbox, paused_without_memory=not memory)
    return pausing.pause_sandbox(actor, sandbox)


@transaction.atomic
def connect(actor: Actor, sandbox: Sandbox, timeout: int, *, memory: bool) -> bool:
    """A lifetime is never shortened. Returns whether it had to be resumed."""
    actor.require(sandbox.project, Role.MEMBER)
    sandbox, options = changes.locked(sandbox), options_of(sandbox)
    audit_use(actor, "connect", sandbox)
    if availability.heading_for(sandbox) == State.PAUSED and not sandbox.is_away_for_idleness:
        memory &= (
            options.auto_pause_memory
            if sandbox.reason == Reason.EXPIRED
            else not options.paused_without_memory
        )
        _remember(sandbox, paused_without_memory=False)
        requests.extend_sandbox(actor, pausing.resume_sandbox(actor, sandbox, from_disk=not memory), timeout)
        return True
    left = (
        (sandbox.expires_at - timezone.now()) / timedelta(seconds=1)
        if sandbox.expires_at
        else sandbox.lifetime
    )
    if left is not None and left < timeout:
        requests.extend_sandbox(actor, sandbox, timeout)
    return False


@transaction.atomic
def change_network(actor: Actor, sandbox: Sandbox, change: sdk_requests.NetworkChange) -> Sandbox:
    policy = change.policy(change.allow_internet_access, sandbox.network.get("bandwidth"))
    network = change.model_dump(by_alias=True, exclude_none=True, exclude={"allow_internet_access"})
    _remember(sandbox, network=network, allow_internet_access=change.allow_internet_access)
    return requests.change_network(actor, sandbox, policy)
