"""The parts of a node that each of its sandboxes uses."""

import dataclasses

from cubenode.control_plane.control import ControlPlane
from cubenode.host.confinement import Confinement
from cubenode.host.part_cache import PartCache
from cubenode.host.volumes import Volumes
from cubenode.sandboxes.held import HeldStates
from cubenode.vm.cpus import Catalog
from cubenode.vm.machine import Host
from cubenode.vm.snapshots import Snapshots
from cubenode.warm_pools.pools import Pools
from cubespec.platforms import Support


@dataclasses.dataclass(frozen=True)
class Services:
    host: Host
    snapshots: Snapshots
    control: ControlPlane
    volumes: Volumes
    confinement: Confinement
    pools: Pools
    catalog: Catalog
    support: Support
    parts: PartCache
    held: HeldStates
