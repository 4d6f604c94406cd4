from apps.accounts.actors import Actor
from apps.kinds.binding import Binding, Values
from apps.nodes import actions, health
from apps.nodes.models import Node
from cubespec.kinds import node
from cubespec.resources import format_resources


class Nodes(Binding[Node]):
    model, kind, project_path = Node, node.KIND, None

    def settings(self, row: Node) -> Values:
        """The taints that report its health are not among them."""
        taints = row.taints.exclude(key__in=health.OWN_TAINTS).values("key", "value", "effect")
        cap = format_resources(row.allocatable_cap)
        return {
            "labels": row.labels,
            "taints": list(taints),
            "cordoned": row.cordoned,
            "allocatable_cap": cap,
        }

    def remove(self, actor: Actor, row: Node) -> None:
        actions.delete_node(actor, row)
