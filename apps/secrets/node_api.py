from rest_framework.request import Request
from rest_framework.response import Response

from apps.common.errors import Conflict
from apps.nodes.node_api import NodeView, answer
from apps.sandboxes.states import State
from apps.secrets.values import values_of

ON_ITS_NODE = (State.STARTING, State.RUNNING, State.PAUSING, State.TERMINATING)


class ValuesView(NodeView):
    """The one way in which secrets leave the control plane: to the node of a sandbox that names them."""

    def get(self, request: Request, sandbox_id: str) -> Response:
        placed = self.node.sandboxes.select_related("project").filter(pk=sandbox_id, state__in=ON_ITS_NODE)
        if not (sandbox := placed.first()):
            raise Conflict("That sandbox does not run on this node.", code="stale")
        return answer(values_of(sandbox))
