"""Carries out drains, a round at a time, as their previews foretell."""

from collections.abc import Sequence

from django.db import transaction
from django.db.models import F, QuerySet

from apps.common.isolation import set_aside_on_error
from apps.nodes.actions import end_drain
from apps.nodes.models import Node
from apps.sandboxes.actions import changes, pausing, placing
from apps.sandboxes.models import Event, Sandbox
from apps.sandboxes.states import HOLDING_ROOM, State
from apps.scheduling import engine
from apps.scheduling.actions.binding import lock_cluster
from apps.scheduling.actions.evictions import EVICTABLE
from apps.scheduling.departures import obstacle_of, plan_drain
from apps.scheduling.view import ClusterView
from cubespec.reasons import Fate, Reason


def advance_drains(view: ClusterView) -> None:
    """Move as many as the budgets allow now. Those that come later, tolerating the cordon, may stay."""
    for node in Node.objects.exclude(drain_started_at=None):
        with set_aside_on_error(f"drain node {node}"):
            _advance(view, node)


def _advance(view: ClusterView, node: Node) -> None:
    earlier = node.sandboxes.filter(placed_at__lte=node.drain_started_at, state__in=HOLDING_ROOM)
    if not (keys := set(earlier.values_list("pk", flat=True))):
        if not node.held_states.exists():
            end_drain(node)
        return

    def plan() -> list[engine.Move]:
        return plan_drain(view, node, force=node.drain_forced, begun_at=node.drain_started_at)

    with view.fresh():
        moves = plan()
        if any(it.fate is not Fate.STAYS for it in moves):
            with transaction.atomic():
                others = [victim for it in moves if it.decision for victim in it.decision.victims]
                nodes = {node.name, *filter(None, (it.node for it in others))}
                lock_cluster(view, [*keys, *(it.key for it in others)], list(nodes))
                _carry_out(node, moves := plan())  # Readiness may have changed, which the view does not show.
    _tell_of_obstacles(node, [it for it in moves if it.fate is Fate.STAYS and it.workload.key in keys])


def _carry_out(node: Node, moves: Sequence[engine.Move]) -> None:
    """A victim comes after its preemptor in the plan, and so has been evicted by its turn."""
    for move in (it for it in moves if it.fate is not Fate.STAYS):
        key = move.workload.key
        with set_aside_on_error(f"evict sandbox {key}", sandbox=key), transaction.atomic():
            if not move.preempted_by and (evicted := changes.lock_one(EVICTABLE, pk=key, node=node)):
                pausing.evict(evicted, Reason.DRAINED, f"Node {node} is being drained.")
            then = State.FAILED if move.fate is Fate.REPLACED else State.PENDING
            is_leaving = {"state_after_teardown": then, "state__in": HOLDING_ROOM}
            if not move.is_forecast and (sandbox := changes.lock_one(pk=key, **is_leaving)):
                _make_room(sandbox, move)


def _make_room(sandbox: Sandbox, move: engine.Move) -> None:
    if not (move.decision and (node := move.destination)) or node == move.workload.node:
        return
    placing.hold_room(sandbox, node)
    victims = changes.lock(EVICTABLE, pk__in=[it.key for it in move.decision.victims])
    placing.preempt(sandbox, victims, node, move.decision.grounds, move.decision.destinations)
    placing.end_nominations(changes.lock(pk__in=move.decision.displaced, state=State.PENDING))


def drain_obstacles(events: QuerySet[Event]) -> QuerySet[Event]:
    """Of these, the ones that say what holds a drain up now."""
    draining = Node.objects.exclude(drain_started_at=None)
    staying = Sandbox.objects.filter(EVICTABLE, node__in=draining)
    current = events.filter(
        sandbox__in=staying, reason=Reason.DRAIN_BLOCKED, at__gte=F("sandbox__node__drain_started_at")
    )
    return current.select_related("sandbox")


def _tell_of_obstacles(node: Node, staying: Sequence[engine.Move]) -> None:
    """Each sandbox has one such event, for as long as the obstacle is the same."""
    wanted = {
        move.workload.key: f"The drain of {node} waits: it {obstacle}."
        for move in staying
        if (obstacle := obstacle_of(move, node))
    }
    events = Event.objects.filter(sandbox__in=list(wanted), reason=Reason.DRAIN_BLOCKED)
    told = events.filter(at__gte=node.drain_started_at).values_list("sandbox", "message")
    if news := dict(wanted.items() - set(told)):
        with transaction.atomic():
            sandboxes = changes.lock(pk__in=list(news))
            events.filter(sandbox__in=sandboxes).delete()
            changes.note_all((it, Event.Type.WARNING, Reason.DRAIN_BLOCKED, news[it.pk]) for it in sandboxes)
            changes.announce(sandboxes)
