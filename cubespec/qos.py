"""Kubernetes' classes of service, and what follows from them."""

from collections.abc import Mapping
from enum import StrEnum

from cubespec.resources import CPU, MEMORY


class QoS(StrEnum):
    GUARANTEED = "Guaranteed"
    BURSTABLE = "Burstable"
    BEST_EFFORT = "BestEffort"


def qos_class(requests: Mapping[str, int], limits: Mapping[str, int]) -> QoS:
    pairs = [(requests.get(name, 0), limits.get(name, 0)) for name in (CPU, MEMORY)]
    if not any(map(any, pairs)):
        return QoS.BEST_EFFORT
    return QoS.GUARANTEED if all(0 < request == limit for request, limit in pairs) else QoS.BURSTABLE


def oom_score_adjustment(qos: QoS, memory_request: int, node_memory: int) -> int:
    if qos is QoS.BURSTABLE:
        return min(max(1000 - 1000 * memory_request // node_memory, 3), 999)
    return -997 if qos is QoS.GUARANTEED else 1000
