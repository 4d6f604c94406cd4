"""The scheduling engine: plain data in, decisions out. It knows no Django and does no I/O.

Keep a `Cluster` current, ask `decide`, and record what you act on with `Cluster.bind` or
`Cluster.nominate`. docs/scheduling.md describes the rules.
"""

from apps.scheduling.engine.budgets import Budget, disruptions_allowed
from apps.scheduling.engine.claims import turn
from apps.scheduling.engine.decision import Decision, Objection, Outcome
from apps.scheduling.engine.gangs import decide_gang
from apps.scheduling.engine.model import Node, Volume, Workload
from apps.scheduling.engine.moving import Emptying, plan_rebalance
from apps.scheduling.engine.profiles import (
    BUILT_IN_PROFILES,
    Profile,
    ProfileError,
    build_profile,
    load_profiles,
)
from apps.scheduling.engine.rejection import Rejection, Remedy
from apps.scheduling.engine.relocation import Departure, Move, what_if_drained, what_if_lost
from apps.scheduling.engine.scene import Scene
from apps.scheduling.engine.scheduler import check, decide
from apps.scheduling.engine.scores.scale import Points
from apps.scheduling.engine.shares import Share
from apps.scheduling.engine.view.cluster import Cluster
from apps.scheduling.engine.view.tallies import Tally
from apps.scheduling.engine.whatif import (
    Headroom,
    how_many_fit,
    what_if_placed,
)

__all__ = [
    "BUILT_IN_PROFILES",
    "Budget",
    "Cluster",
    "Decision",
    "Departure",
    "Emptying",
    "Headroom",
    "Move",
    "Node",
    "Objection",
    "Outcome",
    "Points",
    "Profile",
    "ProfileError",
    "Rejection",
    "Remedy",
    "Scene",
    "Share",
    "Tally",
    "Volume",
    "Workload",
    "build_profile",
    "check",
    "decide",
    "decide_gang",
    "disruptions_allowed",
    "how_many_fit",
    "load_profiles",
    "plan_rebalance",
    "turn",
    "what_if_drained",
    "what_if_lost",
    "what_if_placed",
]
