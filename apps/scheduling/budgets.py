"""How many disruptions each budget allows at this moment."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from django.db.models import Count, Q

from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import HOLDING_ROOM, State
from apps.scheduling import engine
from apps.scheduling.models import DisruptionBudget
from cubespec.placement import LabelSelector


@dataclass(frozen=True)
class Standing:
    healthy: int
    expected: int
    budget: engine.Budget


def standings(budgets: Iterable[DisruptionBudget]) -> dict[int, Standing]:
    """By primary key, from one query however many budgets there are."""
    budgets = list(budgets)
    # One that an eviction ended is still missed, or each such end would allow the next.
    counted = Q(state__in=(State.PENDING, *HOLDING_ROOM)) | Q(
        state=State.FAILED, state_after_teardown=State.FAILED
    )
    alive = Sandbox.objects.filter(counted, project__in={budget.project_id for budget in budgets})
    alive = alive.annotate(healthy=Q(state=State.RUNNING, ready_at__isnull=False, node__ready=True))
    groups = defaultdict(list)
    for project, *group in alive.order_by().values_list("project", "labels", "healthy").annotate(Count("pk")):
        groups[project].append(group)

    result = {}
    for budget in budgets:
        selector = LabelSelector.model_validate(budget.selector)
        wanted = selector.requirements()
        counts = [
            (is_healthy, n)
            for labels, is_healthy, n in groups[budget.project_id]
            if all(it.matches(labels) for it in wanted)
        ]
        healthy = sum(count for is_healthy, count in counts if is_healthy)
        expected = sum(count for _, count in counts)
        allowed = engine.disruptions_allowed(
            healthy=healthy,
            expected=expected,
            min_available=budget.min_available,
            max_unavailable=budget.max_unavailable,
        )
        result[budget.pk] = Standing(
            healthy, expected, engine.Budget(budget.name, budget.project.name, selector, allowed)
        )
    return result
