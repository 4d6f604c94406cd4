"""The routes that nodes call."""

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


class OrderView(NodeView):
    def _is_too_old_for(self, spec: messages.SandboxSpec) -> bool:
        """Such a node would ignore the fields that it does not know, and start the sandbox without them."""
        spoken = self.request.headers.get(messages.PROTOCOL_HEADER, "")[:9]
        is_old = spoken.isdecimal() and int(spoken) < messages.PROTOCOL_WITH_SECRETS
        return is_old and bool(spec.takes_values or spec.private_network or spec.lifecycle != Lifecycle())

    def get(self, request: Request, sandbox_id: str) -> Response:
        order = orders.order_for(self.node, sandbox_id)
        if order and order.goal is messages.Goal.START and self._is_too_old_for(order.spec):
            why = "Its CubeWeb is too old for secrets, network rules, private networks and hooks."
            refusal = messages.Report(
                generation=order.generation, outcome=messages.Outcome.REFUSED, message=why
            )
            reports.record_report(self.node, sandbox_id, refusal)
            order = None
        return answer(order) if order else Response(status=204)

    def post(self, request: Request, sandbox_id: str) -> Response:
        reports.record_report(self.node, sandbox_id, body(messages.Report, request))
        return Response(status=204)


class HostsView(NodeView):
    def post(self, request: Request, sandbox_id: str) -> Response:
        hosts.record_hosts(self.node, sandbox_id, body(messages.HostReport, request))
        return Response(status=204)
