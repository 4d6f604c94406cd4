"""The network of a node's guests, inside the node's own network namespace."""

from cubenode.network.addresses import GATEWAY, READER, VOLUME_PORTS, Slot
from cubenode.network.guests import Forward, Guest
from cubenode.network.routing import Network

__all__ = ["GATEWAY", "READER", "VOLUME_PORTS", "Forward", "Guest", "Network", "Slot"]
