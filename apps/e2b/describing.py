"""Sandboxes in the SDK's words. It knows two states, and any other would break a whole list."""

from collections.abc import Collection
from datetime import timedelta
from typing import Any

from django.db.models import Q
from django.utils import timezone

from apps.accounts.actors import Actor
from apps.e2b import actions
from apps.e2b.wire import ENVD_VERSION
from apps.ports import access, grants
from apps.sandboxes.actions.pausing import retention_of
from apps.sandboxes.for_guests import availability
from apps.sandboxes.models import Expiry, Sandbox
from apps.sandboxes.models.sandbox import AWAY_FOR_IDLENESS, HAS_RUN
from apps.sandboxes.states import FINISHED, State
from cubespec.fields import MAX_SECONDS
from cubespec.resources import CPU, DISK, MEMORY

Json = dict[str, Any]

ACCESS = "e2b"  # The purpose of the token that opens commands and files.


def state_of(sandbox: Sandbox) -> str | None:
    """None for one that has not started yet, or has ended."""
    heading_for = availability.heading_for(sandbox)
    if availability.is_gone(sandbox) or not (sandbox.started_at or heading_for == State.PAUSED):
        return None
    runs = heading_for in (State.RUNNING, State.RESTARTING) or sandbox.is_away_for_idleness
    return "running" if runs else "paused"


def in_states(states: Collection[str]) -> Q:
    """The sandboxes for which `state_of` is one of these, as a query."""
    leaving = Q(state__in=(State.PAUSING, State.TERMINATING))

    def heading_for(*wanted: State) -> Q:
        return (leaving & Q(state_after_teardown__in=wanted)) | Q(state__in=wanted)

    expired = Q(expires_at__lte=timezone.now()) & (
        Q(on_expiry=Expiry.DELETE) | Q(state=State.PAUSED, idle_since=None)
    )
    running, listed = heading_for(State.RUNNING, State.RESTARTING) | AWAY_FOR_IDLENESS, Q(pk__in=[])
    listed |= running if "running" in states else Q()
    listed |= ~running if "paused" in states else Q()
    return HAS_RUN & ~expired & ~heading_for(*FINISHED, State.DELETED) & listed


def _identity(sandbox: Sandbox) -> Json:
    return {
        "sandboxID": sandbox.pk,
        "templateID": sandbox.template.name,
        "alias": sandbox.template.name,
        "clientID": "cubeweb",
        "envdVersion": ENVD_VERSION,
        "cpuCount": -(-sandbox.limits[CPU] // 1000),
        "memoryMB": sandbox.limits[MEMORY] >> 20,
    }


def with_tokens(actor: Actor, sandbox: Sandbox, own_host: str) -> Json:
    grant = grants.grant_for(actor, sandbox)
    return _identity(sandbox) | {
        "envdAccessToken": grants.token_of(grant, ACCESS),
        "trafficAccessToken": grants.token_of(grant),
        "domain": access.domain_for(own_host),
    }


def listed(sandbox: Sandbox) -> Json:
    is_paused, retention = (
        sandbox.state == State.PAUSED and not sandbox.is_asleep,
        retention_of(sandbox).total_seconds(),
    )
    left = timedelta(seconds=MAX_SECONDS if sandbox.lifetime is None else sandbox.lifetime)
    end = sandbox.expires_at if sandbox.expires_at and not is_paused else timezone.now() + left
    is_kept = retention >= MAX_SECONDS
    return _identity(sandbox) | {
        "state": state_of(sandbox) or "paused",
        "metadata": sandbox.annotations,
        "diskSizeMB": sandbox.limits[DISK] >> 20,
        "startedAt": sandbox.created_at.isoformat(),
        "endAt": end.isoformat(),
        "pausedRetentionSeconds": None if is_kept else round(retention),
        "expiresAt": sandbox.expires_at.isoformat()
        if is_paused and sandbox.expires_at and not is_kept
        else None,
        "volumeMounts": [{"name": it["volume"], "path": it["path"]} for it in sandbox.mounts if it["volume"]],
    }


def in_detail(sandbox: Sandbox, own_host: str) -> Json:
    options = actions.options_of(sandbox)
    return listed(sandbox) | {
        "domain": access.domain_for(own_host),
        "allowInternetAccess": options.allow_internet_access,
        "network": options.network | {"allowPublicTraffic": sandbox.public_ports},
        "lifecycle": {
            "onTimeout": "pause" if sandbox.on_expiry == Expiry.PAUSE else "kill",
            "autoResume": sandbox.auto_resume,
        },
    }
