"""The routes that nodes call."""

from django.conf import settings
from rest_framework.request import Request
from rest_framework.response import Response

from apps.common.rest import body
from apps.nodes import actions as node_actions
from apps.nodes.node_api import NodeView, answer
from apps.sandboxes import sources
from apps.sandboxes.actions import pools, pressure, reports, volumes
from apps.sandboxes.for_nodes import orders
from cubespec import messages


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
        self.node.refresh_from_db(fields=["memory_pressure_until", "disk_pressure_until"])
        reply = {
            "assignments": orders.assignments([self.node.pk])[self.node.pk],
            "deleted_volumes": deleted_volumes,
            "pools": pools.DesiredPools().of(self.node),
            "allocatable": self.node.allocatable,
        }
        return answer(messages.HeartbeatReply.model_validate(reply))


class OrderView(NodeView):
    def get(self, request: Request, sandbox_id: str) -> Response:
        order = orders.order_for(self.node, sandbox_id)
        return answer(order) if order else Response(status=204)

    def post(self, request: Request, sandbox_id: str) -> Response:
        reports.record_report(self.node, sandbox_id, body(messages.Report, request))
        return Response(status=204)
