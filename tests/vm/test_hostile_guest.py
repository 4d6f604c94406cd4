"""Whatever root does inside a guest harms only that guest."""

import contextlib

import pytest

from cubenode.logs import SEGMENT_BYTES
from cubespec.streams import CHUNK
from tests.support.waiting import until

NODE = "node-1"
DISK_BYTES = 128 << 20
LOG_BYTES = 2 * (SEGMENT_BYTES + CHUNK)
UNDER_WAY = "the mischief is under way"

# The port opens only once, so this borrows the agent's descriptor. It reports on the console.
PRELUDE = f"""
import ctypes, glob, itertools, os, random, select, struct
PIDFD_GETFD = 438
(port,) = [int(it.split("/")[-1]) for it in glob.glob("/proc/1/fd/*") if "vport" in os.path.realpath(it)]
channel = ctypes.CDLL(None).syscall(PIDFD_GETFD, os.pidfd_open(1), port, 0)
console = os.open("/dev/ttyS0", os.O_WRONLY)
noise = random.Random(0).randbytes(1 << 16)

def send(data):
    while data:
        try:
            data = data[os.write(channel, data):]
        except BlockingIOError:
            select.select([], [channel], [])

def frame(kind, stream, payload):
    return struct.pack("!BBII", 0xCB, kind, stream, len(payload)) + payload + b"\\xbc"

def keep_on(mischief, rounds_before_saying):
    for done in itertools.count(1):
        mischief()
        if done == rounds_before_saying:
            os.write(console, b"{UNDER_WAY}\\n")
"""


class Scene:
    """A guest that does as it likes, and a neighbour on its node."""

    def __init__(self, cluster):
        self.cluster, self.worker = cluster, cluster.worker(NODE)
        self.neighbour = cluster.create(node_name=NODE)
        self.guest = cluster.create(node_name=NODE, command=["sleep", "9999"], limits={"disk": DISK_BYTES})
        self.folder = cluster.home / "nodes" / NODE / "sandboxes" / self.guest["id"]
        self.qemu = cluster.qemu(self.guest)
        cluster.shell(self.neighbour, "echo intact > kept")

    def let_loose(self, script):
        """The script waits on a pipe, so that it garbles only an answer that nobody reads."""
        launch = "cat > /dev/shm/script; mkfifo /dev/shm/go; "
        launch += "setsid sh -c 'cat /dev/shm/go; python3 /dev/shm/script' </dev/null &>/dev/ttyS0 &"
        self.cluster.shell(self.guest, launch, stdin=PRELUDE + script, user="root")
        go = {"command": ["sh", "-c", ": > /dev/shm/go"], "user": "root", "stream": True}
        with self.cluster.api.stream("POST", f"sandboxes/{self.guest['id']}/exec/", json=go) as answer:
            assert answer.is_success
            until(lambda: UNDER_WAY in self.log("console"))

    def log(self, source):
        return self.cluster.api.get(f"sandboxes/{self.guest['id']}/logs/", params={"source": source}).text

    def stored(self, pattern):
        total = 0
        with contextlib.suppress(FileNotFoundError):  # A guest that has failed is being cleared away.
            for file in self.folder.glob(pattern):
                total += file.stat().st_size
        return total

    def assert_others_are_unharmed(self):
        def node():
            return self.cluster.call("GET", f"nodes/{NODE}/")

        before = node()["heartbeat_at"]
        assert self.cluster.shell(self.neighbour, "cat kept") == "intact"
        until(lambda: node()["heartbeat_at"] != before)
        assert (node()["ready"], node()["conditions"]) == (True, [])
        assert self.cluster.worker(NODE) == self.worker
        assert self.cluster.get(self.neighbour)["state"] == "Running"

    def assert_it_harms_only_itself(self):
        self.assert_others_are_unharmed()
        assert self.stored("main.*") <= LOG_BYTES
        assert self.stored("console.*") <= LOG_BYTES
        assert self.stored("*") <= DISK_BYTES * 1.05 + 2 * LOG_BYTES
        self.cluster.delete(self.guest)
        until(lambda: not self.folder.exists() and not self.qemu.is_running())
        self.assert_others_are_unharmed()


@pytest.fixture
def scene(cluster):
    return Scene(cluster)


def test_a_guest_that_floods_its_channel_with_forged_output_and_noise(scene):
    scene.let_loose(
        """
send(b"".join(frame(1, stream, b"forged") for stream in range(64)))
keep_on(lambda: send(noise + b"\\xcb" * 4096 + frame(1, 1 << 30, b"") * 999), 16)
"""
    )
    until(lambda: "forged" in scene.log("main"))
    scene.assert_it_harms_only_itself()


def test_a_guest_that_forges_its_exit_fails(scene):
    forged = b'{"event": "exit", "exit_code": "none"}'
    scene.let_loose(
        f"os.write(console, b'{UNDER_WAY}\\n')\n"
        f"keep_on(lambda: send(b''.join(frame(3, it, {forged}) for it in range(64))), 0)"
    )
    assert "an exit status that is not one" in scene.cluster.reaches(scene.guest, "Failed")["message"]
    scene.assert_it_harms_only_itself()


@pytest.mark.long
def test_a_guest_that_floods_its_log_and_its_console(scene):
    flood = f"{{ head -c {LOG_BYTES + (1 << 20)} /dev/zero; echo the end; }} > /proc/$(pidof sleep)/fd/1"
    scene.cluster.shell(scene.guest, flood, user="root")
    until(lambda: scene.log("main").endswith("the end\n"))
    scene.let_loose("keep_on(lambda: os.write(console, noise[:4096]), 16)")
    size = scene.stored("console.*")
    until(lambda: scene.stored("console.*") > size + CHUNK)
    scene.assert_it_harms_only_itself()


@pytest.mark.long
def test_a_guest_that_fills_its_disk_and_then_overwrites_it(scene):
    fill = f"dd if=/dev/zero of=/fill bs=1M count={2 * DISK_BYTES >> 20}"
    assert "No space left" in scene.cluster.execute(scene.guest, *fill.split(), user="root")["stderr"]
    scene.assert_others_are_unharmed()
    scene.let_loose(
        """
disks = {open(it).read(): "/dev/" + it.split("/")[3] for it in glob.glob("/sys/block/vd*/serial")}
try:
    os.write(os.open(disks["cubeweb-image"], os.O_WRONLY | os.O_SYNC), noise)
except OSError:
    os.write(console, b"the image is read-only\\n")
disk = os.open(disks["cubeweb-disk"], os.O_WRONLY)
try:
    while os.write(disk, noise * 16):
        pass
except OSError:
    os.fsync(disk)
    keep_on(lambda: os.pwrite(disk, noise, 0), 1)
"""
    )
    assert "the image is read-only" in scene.log("console")
    assert scene.stored("*") >= DISK_BYTES
    scene.assert_it_harms_only_itself()
    # The disk that it overwrote began as that of every clone.
    clone = scene.cluster.create(node_name=NODE, limits={"disk": DISK_BYTES})
    assert scene.cluster.shell(clone, "test ! -e /fill && echo new > new && sync && cat new") == "new"
