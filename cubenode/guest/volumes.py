"""Volumes. Each is a disk of a small VM of its own, which serves it to sandboxes over NFS."""

import asyncio
import contextlib
import errno
import os
from pathlib import Path

from cubenode.guest import archive, linux
from cubenode.guest.boot import Disk
from cubenode.guest.linux import MS_BIND, MS_NOATIME, MS_NODEV, MS_RDONLY, MS_REMOUNT, mount
from cubespec.streams import CHUNK, Event, Kind, Stream, StreamError

NFS_PORT = 2049
LEASE_SECONDS = 20  # How long the locks of a sandbox that has vanished can hold others up.
NEVER = 2**31 - 1
READ_ONLY, ANY_PORT, NO_SUBTREE_CHECK, HAS_FSID = 0x1, 0x2, 0x400, 0x2000
EXPORT = "/volume/files"
STAGING = "/dev/.volume"


def _make_open_folder(path: str) -> None:
    if not os.path.isdir(path):
        os.makedirs(path)
        os.chmod(path, 0o777)


async def _mount_disk() -> None:
    os.mkdir("/volume")
    while True:
        try:
            return mount("/dev/sda", "/volume", "ext4", MS_NOATIME, "discard,noinit_itable")
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENXIO):  # It has only just been plugged in.
                raise
        await asyncio.sleep(0.01)


async def serve(request: Event, stream: Stream) -> None:
    """Export the disk to two addresses of the node, one of which may only read."""
    await _mount_disk()
    _make_open_folder(EXPORT)
    # Without leases the server delegates nothing, so it never has to wait for a paused client.
    Path("/proc/sys/fs/leases-enable").write_text("0")
    os.makedirs(
        "/var/lib/nfs/v4recovery"
    )  # With nowhere to note its clients, it cannot end its grace period.
    mount("nfsd", "/proc/fs/nfsd", "nfsd")
    control, caches = Path("/proc/fs/nfsd"), Path("/proc/net/rpc")
    for name, value in (
        ("versions", "-3 +4"),
        ("nfsv4leasetime", LEASE_SECONDS),
        ("portlist", f"tcp {NFS_PORT}"),
        ("threads", 4),
    ):
        (control / name).write_text(f"{value}\n")
    # These are the answers that rpc.mountd would give.
    for client, rights in (("writer", 0), ("reader", READ_ONLY)):
        flags = rights | ANY_PORT | NO_SUBTREE_CHECK | HAS_FSID
        (caches / "auth.unix.ip/channel").write_text(f"nfsd {request[client]} {NEVER} {client}\n")
        (caches / "nfsd.export/channel").write_text(f"{client} {EXPORT} {NEVER} {flags} 65534 65534 0\n")
        (caches / "nfsd.fh/channel").write_text(f"{client} 1 \\x00000000 {NEVER} {EXPORT}\n")
    (control / "v4_end_grace").write_text("Y\n")
    await stream.send_event("done")


def _empty_dirs(disk: Disk) -> str:
    """The folder that holds those of the mounts that have no volume."""
    os.makedirs(folder := f"{disk.path}/empty", exist_ok=True)
    return folder


async def save_empty_dirs(disk: Disk, stream: Stream) -> None:
    unsent = bytearray()
    for record in archive.pack(_empty_dirs(disk)):
        unsent += record
        if len(unsent) >= CHUNK:
            await stream.send_bytes(Kind.OUTPUT, bytes(unsent))
            unsent.clear()
    await stream.send_bytes(Kind.OUTPUT, bytes(unsent))
    await stream.send_event("done")


async def restore_empty_dirs(disk: Disk, stream: Stream) -> None:
    unpacker = archive.Unpacker(_empty_dirs(disk))
    while (message := await stream.receive())[0] is Kind.INPUT:
        unpacker.feed(message[1])
    unpacker.finish()
    await stream.send_event("done")


async def mount_all(disk: Disk, request: Event, stream: Stream) -> None:
    settings = Path("/sys/module/nfs/parameters")
    (settings / "nfs4_unique_id").write_text(os.urandom(16).hex())
    (settings / "recover_lost_locks").write_text("1")  # Or a long pause would leave files unusable.
    for number, wanted in enumerate(sorted(request["mounts"], key=lambda it: it["path"])):
        try:
            _mount(wanted, request["server"], f"{_empty_dirs(disk)}/{number}")
        except OSError as error:
            raise StreamError("cannot_mount", f"{wanted['path']}: {error.strerror}") from None
    await stream.send_event("done")


def _mount(wanted: Event, server: str, own_folder: str) -> None:
    path = wanted["path"]
    if not wanted["port"]:
        os.makedirs(path, exist_ok=True)
        _make_open_folder(own_folder)
        mount(own_folder, path, flags=MS_BIND)
    else:
        options = f"vers=4.2,addr={server},port={wanted['port']},hard,actimeo=1,lookupcache=positive"
        os.mkdir(STAGING)
        mount(f"{server}:/", STAGING, "nfs4", MS_NODEV, options)
        if not os.path.exists(source := os.path.join(STAGING, wanted["sub_path"])):
            _make_open_folder(source)
        os.makedirs(path if os.path.isdir(source) else os.path.dirname(path), exist_ok=True)
        if not os.path.exists(path):
            Path(path).touch()
        mount(source, path, flags=MS_BIND)
        linux.detach(STAGING)
        os.rmdir(STAGING)
    if wanted["read_only"]:
        mount("", path, flags=MS_REMOUNT | MS_BIND | MS_RDONLY)


def reconnect() -> None:
    """The connections of a VM that has moved are from an address that it no longer has."""
    for destination in Path("/sys/kernel/sunrpc/xprt-switches").glob("*/xprt-*/dstaddr"):
        with contextlib.suppress(OSError):
            destination.write_text(destination.read_text())


async def flush(request: Event, stream: Stream) -> None:
    await asyncio.to_thread(os.sync)
    await stream.send_event("done")
