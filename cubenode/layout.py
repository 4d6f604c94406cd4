"""Where things are, as seen from inside a node's enclosure.

The node's folders are mounted at these short, fixed paths, so a state folder may be of any length, hold any
character, and lie under a folder that QEMU's users cannot enter.
"""

from pathlib import Path

NOBODY = 65534
GATEWAY_VARIABLE = "CUBEWEB_GATEWAY_FD"  # The listening socket that a joined node inherits.

ROOT = Path("/run/cubeweb")
CACHE = ROOT / "cache"
SOCKETS = ROOT / "sockets"
STATE = ROOT / "state"
CGROUP = ROOT / "cgroup"
LIBVIRT = ROOT / "libvirt"
HEARD = ROOT / "heard"
PARTS_ARE_SOUND = ROOT / "parts-are-sound"  # It outlasts a worker, and not the enclosure.
CONFINED_QEMU = ROOT / "qemu"  # Starts QEMU under its AppArmor profile. It exists only where that is loaded.

CONFIG = STATE / "config.json"
TRUST = STATE / "trust.json"  # Newer certificates of the control plane than those in its configuration.
IMAGES = STATE / "images"
SNAPSHOTS = STATE / "snapshots"
SANDBOXES = STATE / "sandboxes"
VOLUMES = STATE / "volumes"
RESTARTS = STATE / "restarts"
SPARES = STATE / "spares"
SCRATCH = STATE / "scratch"
HELD = STATE / "held"  # Saved states that the store does not have yet.
PARTS = STATE / "parts"  # Copies of those parts of saved states that it has.
PARTIAL = STATE / "partial"  # Downloads that have not ended.


def image(name: str) -> Path:
    return IMAGES / f"{name}.squashfs"


def make_folder(path: Path) -> Path:
    """QEMU's users may pass through, but not list or change."""
    path.mkdir(exist_ok=True)
    path.chmod(0o711)
    return path
