"""The routes that nodes call."""

import math

from django.conf import settings
from rest_framework.request import Request
from rest_framework.response import Response

from apps.common.rest import body
from apps.nodes import actions as node_actions
from apps.nodes import health
from apps.nodes.node_api import NodeView, answer
from apps.sandboxes import sources
from apps.sandboxes.actions import pressure, reports, restarts, volumes
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import State
from cubespec import messages
from cubespec.messages import Goal
from cubespec.placement import Taint, Toleration

GOALS: dict[str, Goal] = {
    State.STARTING: Goal.START,
    State.RUNNING: Goal.RUN,
    State.RESTARTING: Goal.KEEP_LOGS,
    State.PAUSING: Goal.PAUSE,
    State.PAUSED: Goal.KEEP_LOGS,
    State.TERMINATING: Goal.STOP,
    State.SUCCEEDED: Goal.KEEP_LOGS,
    State.FAILED: Goal.KEEP_LOGS,
}


def _goal(sandbox: Sandbox) -> Goal:
    return Goal.STOP if sandbox.state == State.PAUSING and sandbox.is_saved else GOALS[sandbox.state]


def _mounts(sandbox: Sandbox) -> list[messages.MountSpec]:
    specs = {
        it.name: messages.VolumeSpec(id=it.pk, size=it.size, exists=it.used is not None)
        for it in (sandbox.volumes.all() if sandbox.volume_names else ())
    }
    return [messages.MountSpec(**mount | {"volume": specs.get(mount["volume"])}) for mount in sandbox.mounts]


def _replaced_after(sandbox: Sandbox) -> float | None:
    if not restarts.may_start_elsewhere(sandbox):
        return None
    tolerations = [Toleration.model_validate(it) for it in sandbox.placement.get("tolerations", ())]
    tolerated = health.seconds_tolerated(tolerations, Taint(key=health.UNREACHABLE, effect="NoExecute"))
    return None if math.isinf(tolerated) else settings.NODE_GRACE.total_seconds() + max(0, tolerated)


class RegistrationView(NodeView):
    def post(self, request: Request) -> Response:
        node_actions.register(self.node, body(messages.Registration, request))
        base = sources.base_template()
        prepare = [base.current.spec(base)] if base.current else []
        return answer(
            messages.Welcome(heartbeat_seconds=settings.HEARTBEAT_INTERVAL.total_seconds(), prepare=prepare)
        )


class HeartbeatView(NodeView):
    def post(self, request: Request) -> Response:
        heartbeat = body(messages.Heartbeat, request)
        node_actions.record_heartbeat(self.node, heartbeat)
        pressure.relieve_pressure(self.node, heartbeat)
        deleted_volumes = volumes.record_volumes(self.node, heartbeat.volumes)
        bound = (
            self.node.sandboxes.filter(state__in=GOALS)
            .order_by()
            .only("node", "generation", "state", "saved_state", "ready_at", "network_changes")
        )
        assignments = [
            messages.Assignment(
                id=it.pk,
                generation=it.generation,
                goal=_goal(it),
                ready=it.ready,
                network_changes=it.network_changes,
            )
            for it in bound
        ]
        return answer(messages.HeartbeatReply(assignments=assignments, deleted_volumes=deleted_volumes))


class OrderView(NodeView):
    def get(self, request: Request, sandbox_id: str) -> Response:
        sandbox = (
            self.node.sandboxes.select_related("template", "template_version")
            .filter(pk=sandbox_id, state__in=GOALS)
            .first()
        )
        if sandbox is None:
            return Response(status=204)
        derived = {
            "template": sandbox.template_version.spec(sandbox.template),
            "mounts": _mounts(sandbox),
            "host_ports": sandbox.placement.get("host_ports", ()),
        }
        copied = {name: getattr(sandbox, name) for name in messages.SandboxSpec.model_fields.keys() - derived}
        spec = messages.SandboxSpec(**copied | derived)
        graceful = sandbox.state == State.TERMINATING and sandbox.graceful
        order = messages.Order(
            id=sandbox.pk,
            generation=sandbox.generation,
            goal=_goal(sandbox),
            ready=sandbox.ready,
            network_changes=sandbox.network_changes,
            spec=spec,
            saved=sandbox.saved_state.get("state"),
            from_disk=sandbox.saved_state.get("from_disk", False),
            pause=sandbox.pauses,
            grace_seconds=sandbox.grace_period if graceful else 0,
            replaced_after=_replaced_after(sandbox) if self.node.certificate else None,
            start_replaced_after=settings.NODE_GRACE.total_seconds() if self.node.certificate else None,
        )
        return answer(order)

    def post(self, request: Request, sandbox_id: str) -> Response:
        reports.record_report(self.node, sandbox_id, body(messages.Report, request))
        return Response(status=204)
