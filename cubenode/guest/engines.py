"""Gives container engines folders on the disk itself, since their overlays cannot lie on the root's."""

import contextlib
import os
import stat

from cubenode.guest import trees
from cubenode.guest.linux import MS_BIND, mount

FOLDERS = ("/var/lib/containerd", "/var/lib/containers", "/var/lib/docker")
# An image cannot hold overlayfs's own marks, so a built template has these attributes in their place.
WHITEOUT, OPAQUE = "user.cubeweb.whiteout", "user.cubeweb.opaque"
OVERLAY_OPAQUE = "trusted.overlay.opaque"


def mount_folders(disk: str) -> list[str]:
    """Returns those that are mounted."""
    mounted = []
    os.makedirs(f"{disk}/engines", exist_ok=True)
    for folder in map(os.path.realpath, FOLDERS):
        stored = f"{disk}/engines/{os.path.basename(folder)}"
        try:
            os.makedirs(folder, exist_ok=True)
            if not os.path.exists(stored):
                _copy_from_image(folder, stored)
            mount(stored, folder, flags=MS_BIND)
            mounted.append(folder)
        except OSError as error:  # The image's files then stay in sight.
            print(f"Container engines cannot use {folder}: {error}")
    return mounted


def _copy_from_image(folder: str, stored: str) -> None:
    trees.remove(draft := f"{stored}.draft")
    try:
        trees.copy(folder, draft)
        for path in list(trees.walk(draft)):
            marks = os.listxattr(path, follow_symlinks=False)
            if WHITEOUT in marks:
                os.unlink(path)
                os.mknod(path, stat.S_IFCHR, 0)
            elif OPAQUE in marks:
                os.removexattr(path, OPAQUE)
                os.setxattr(path, OVERLAY_OPAQUE, b"y")
        os.rename(draft, stored)
    finally:
        with contextlib.suppress(OSError):
            trees.remove(draft)
