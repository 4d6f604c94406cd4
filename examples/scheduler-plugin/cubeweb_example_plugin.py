"""A filter and a score for CubeWeb's scheduler.

Install it beside CubeWeb, then try it:

    pip install ./examples/scheduler-plugin
    cubeweb simulate --explain examples/scheduler-plugin/scenario.yaml
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from apps.scheduling.engine import Points, Rejection, Scene, Tally, Workload
from cubespec.labels import as_integer
from cubespec.profiles import ProfileSpec

PRICE_LABEL = "example.com/cents-per-hour"


@dataclass(frozen=True)
class Strangers(Tally):
    """Workloads of any other namespace. The engine keeps this sum current for every node."""

    namespace: str

    def weigh(self, workload: Workload, namespaces: Mapping[str, Mapping[str, str]]) -> int:
        return workload.namespace != self.namespace


def one_tenant_per_node(scene: Scene) -> Iterator[Rejection]:
    """Because it counts through the scene, preemption can work out whose eviction would satisfy it."""
    strangers = scene.count(Strangers(scene.workload.namespace))
    yield Rejection(
        "node(s) were in use by another tenant",
        strangers > 0,
        curable=True,
        detail=lambda at: f"{strangers[at]} sandbox(es) of other namespaces",
    )


def cheapest_node(scene: Scene, spec: ProfileSpec) -> Points:
    """100 for the cheapest, 50 for one at twice its price, 0 for a node that states none."""
    prices = scene.of(scene.label(PRICE_LABEL).map(_price))
    return 100 * prices.min() / prices if np.isfinite(prices).any() else None


def _price(text: str | None) -> float:
    cents = as_integer(text)
    return np.inf if cents is None else max(cents, 1)
