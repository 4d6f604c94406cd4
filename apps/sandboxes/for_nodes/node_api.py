"""The routes that nodes call."""

from typing import Any

from django.conf import settings
from rest_framework.request import Request
from rest_framework.response import Response

from apps.common.rest import body
from apps.nodes import actions as node_actions
from apps.nodes.node_api import NodeView, answer
from apps.sandboxes import sources
from apps.sandboxes.actions import hosts, reports
from apps.sandboxes.for_nodes import orders
from apps.sandboxes.for_nodes.heartbeats import replies
from cubespec import messages
from cubespec.probes import Lifecycle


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
        self.node.refresh_from_db(fields=["memory_pressure_until", "disk_pressure_until"])
        return answer(*replies([(self.node, heartbeat)]))


def _lacking(protocol: int, order: messages.Order) -> str:
    """An old node would ignore these, and start the sandbox without them."""
    spec = order.spec
    has_extras = spec.takes_values or spec.private_network or spec.lifecycle != Lifecycle()
    if protocol < messages.PROTOCOL_WITH_SECRETS and has_extras:
        return "secrets, network rules, private networks and hooks"
    is_layered = order.held or isinstance(order.saved, messages.LayeredState)
    if protocol < messages.PROTOCOL_WITH_LAYERS and (is_layered or spec.checkpoint_every):
        return "checkpoints, and for state that a newer node saved"
    if protocol < messages.PROTOCOL_WITH_LAYERS and spec.outputs:
        return "outputs"
    return ""


class OrderView(NodeView):
    def _protocol(self) -> int:
        spoken = self.request.headers.get(messages.PROTOCOL_HEADER, "")[:9]
        return int(spoken) if spoken.isdecimal() else messages.PROTOCOL_VERSION

    def get(self, request: Request, sandbox_id: str) -> Response:
        if not (order := orders.order_for(self.node, sandbox_id)):
            return Response(status=204)
        if (protocol := self._protocol()) >= messages.PROTOCOL_VERSION:
            return answer(order)
        if order.goal is messages.Goal.START and (lacking := _lacking(protocol, order)):
            why = f"Its CubeWeb is too old for {lacking}."
            refusal = messages.Report(
                generation=order.generation, outcome=messages.Outcome.REFUSED, message=why
            )
            reports.record_report(self.node, sandbox_id, refusal)
            return Response(status=204)
        unreadable: dict[str, Any] = {"saved": True} if isinstance(order.saved, messages.LayeredState) else {}
        if (
            protocol < messages.PROTOCOL_WITH_SECRETS
        ):  # It refuses a policy with a field that it does not know.
            unreadable["spec"] = {"network": {"rules"}}
        return Response(order.model_dump(mode="json", exclude=unreadable))

    def post(self, request: Request, sandbox_id: str) -> Response:
        reports.record_report(self.node, sandbox_id, body(messages.Report, request))
        return Response(status=204)


class HostsView(NodeView):
    def post(self, request: Request, sandbox_id: str) -> Response:
        hosts.record_hosts(self.node, sandbox_id, body(messages.HostReport, request))
        return Response(status=204)
