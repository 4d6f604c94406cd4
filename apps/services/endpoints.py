"""Which sandboxes stand behind a service, and which of them can take a connection now."""

from collections.abc import Iterable
from datetime import timedelta

from django.db.models import Q, QuerySet
from django.utils import timezone

from apps.common.filters import HasEntry
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import State
from apps.services.models import Service

# A sandbox that has resumed is not ready before its probe has passed again.
SETTLING = timedelta(minutes=1)
LIVING = (State.PENDING, State.STARTING, State.RUNNING, State.RESTARTING, State.PAUSING, State.PAUSED)
RUNS = Q(state=State.RUNNING, node__ready=True)
SLEEPS = (Q(auto_resume=True) | Q(idle_since__isnull=False)) & (
    Q(state=State.PAUSED) | Q(state=State.PAUSING, state_after_teardown=State.PAUSED)
)


def reachable(project_id: int) -> QuerySet[Sandbox]:
    online = Q(network__offline__isnull=True)
    return Sandbox.objects.filter(online, project=project_id, state__in=LIVING).order_by()


def selected(service: Service) -> QuerySet[Sandbox]:
    rows = reachable(service.project_id).filter(*(HasEntry("labels", *it) for it in service.selector.items()))
    return rows if service.selector else rows.none()


def selects(service: Service, sandbox: Sandbox) -> bool:
    return bool(service.selector) and service.selector.items() <= sandbox.labels.items()


def serving(services: Iterable[Service]) -> Q:
    """With several services, one that publishes it is enough."""
    return RUNS if any(it.publish_not_ready for it in services) else RUNS & Q(ready_at__isnull=False)


def returning() -> Q:
    """It has served, and will again: it was evicted or is being snapshotted, or a connection resumes it."""
    leaving = Q(state=State.PAUSING) & ~Q(state_after_teardown=State.PAUSED)
    queued = Q(state__in=(State.PENDING, State.STARTING)) & ~Q(saved_state={})
    resumed = Q(state=State.RUNNING, pauses__gt=0, started_at__gt=timezone.now() - SETTLING)
    return leaving | queued | resumed | SLEEPS


def ports_of(services: Iterable[Service], sandbox: Sandbox) -> dict[str, int]:
    """A headless service has no address of its own, so callers use the sandbox's ports as they are."""
    ports, named = {}, sandbox.request.get("port_names", {})
    for service in services:
        for it in service.ports:
            target = it.get("targetPort", it["port"])
            if number := named.get(target) if isinstance(target, str) else target:
                ports[f"{it['protocol']}/{number if service.headless else it['port']}"] = number
    return ports
