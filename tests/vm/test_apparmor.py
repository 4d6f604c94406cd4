"""A root node on a server that has AppArmor and a libvirt of its own.

The tests read what this module reports when it runs as a program in an emulated machine.
"""

import asyncio
import contextlib
import dataclasses
import json
import logging
import os
import pickle
import shutil
import subprocess
import sys
import traceback
from logging.handlers import BufferingHandler
from pathlib import Path

import pytest

from cubenode import enclosure, layout, node
from cubenode.config import NodeConfig
from cubenode.errors import NodeError
from cubenode.host.image_cache import ImageCache
from cubenode.logs import Log
from cubenode.network import Guest, Network
from cubenode.sandboxes import starting
from cubenode.vm import apparmor, disks, snapshots
from cubenode.vm.hypervisor import FIRST_VM_UID, Hypervisor
from cubenode.vm.machine import Host, Machine
from cubenode.vm.waking import wake
from cubespec.messages import SandboxSpec, TemplateSpec
from tests.support import emulated
from tests.support.waiting import until

pytestmark = pytest.mark.long

DRIVERS = ("embedded", "daemon")
WORKER_SECONDS, MACHINE_SECONDS = 900, 3600
CONFINED = "cubeweb-qemu (enforce)"
LIMITS = {"cpu": 1000, "memory": 256 << 20, "ephemeral-storage": 1 << 30}
BASE = TemplateSpec(name="base", image="base", limits=LIMITS)
SPEC = SandboxSpec(
    name="guest", template=BASE, command=[], env={}, user="user", workdir="", requests={}, limits=LIMITS
)


class Worker:
    """The parts of a node that drive VMs. Like a real worker, it leaves its VMs to the next."""

    def __init__(self, driver, config):
        self.driver, self.config = driver, config
        self.warnings = BufferingHandler(100)
        logging.getLogger("cubenode").addHandler(self.warnings)
        node.prepare_folders(config)
        self.host = Host(Hypervisor(config), Network(config), node.platform(config, "kvm"))
        self.snapshots = snapshots.Snapshots(self.host, ImageCache(0), lambda: None)
        self.snapshots.load(in_use=set())
        self.machines = {}

    def note(self, name, value):
        print(self.driver, name, value, Path("/proc/uptime").read_text().split()[0], flush=True)
        emulated.report(driver=self.driver, name=name, value=value)

    def note_process(self, name, pid):
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
        status = {key: value.split() for key, _, value in (line.partition(":") for line in lines)}
        label = Path(f"/proc/{pid}/attr/current").read_text().strip()
        self.note(name, {"label": label} | {key: status[key] for key in ("Name", "Uid", "Seccomp", "CapEff")})

    async def note_answer(self, name, machine):
        request = {"event": "exec", "command": ["sh", "-c", "exit 7"]}
        with contextlib.closing(await machine.channel.open(request)) as stream:
            await stream.receive_event("started")
            self.note(name, json.loads((await stream.receive())[1])["exit_code"])

    async def adopt(self):
        domains = [pickle.loads(it.read_bytes()) for it in sorted(layout.SANDBOXES.glob("*/domain"))]
        await self.host.network.prepare({it.slot: Guest() for it in domains})
        for domain in domains:
            machine = self.machines[domain.name] = Machine(self.host, domain, Log(domain.folder / "log"))
            await machine.take_over()

    async def new_machine(self, name, host):
        snapshot = await self.snapshots.get(BASE, LIMITS)
        folder = layout.make_folder(layout.SPARES / name)
        domain = snapshot.clone_domain(name, folder, host.network.reserve(), LIMITS)
        return Machine(host, domain, Log(folder / "log")), snapshot

    async def clone(self, name):
        """As a spare, which then becomes a sandbox."""
        machine, snapshot = await self.new_machine(name, self.host)
        async with machine.starting(None):
            await starting.clone(machine, name, SPEC, snapshot, self.snapshots)
        folder = layout.make_folder(layout.SANDBOXES / name)
        machine.move_to(folder, Log(folder / "log"))
        (folder / "domain").write_bytes(pickle.dumps(machine.domain))
        self.machines[name] = machine
        self.note_process(name, machine.pid)
        return machine

    def refusals(self, name):
        """QEMU is asked for a file that anybody may write, and for a port in the node's own namespace."""
        address = {"type": "inet", "data": {"host": "127.0.0.1", "port": "0"}}
        wanted = {
            "file": {"out": f"/tmp/{self.driver}-{name}"},
            "socket": {"addr": address, "server": True, "wait": False},
        }
        refused = []
        for kind, data in wanted.items():
            try:
                self.host.hypervisor.query(name, "chardev-add", id=kind, backend={"type": kind, "data": data})
            except NodeError as error:
                refused.append(kind if "Permission denied" in str(error) else str(error))
        return refused


def new_denials():
    log = subprocess.run(["dmesg", "--read-clear"], capture_output=True, text=True, check=True).stdout
    return [line for line in log.splitlines() if 'apparmor="DENIED"' in line]


async def first_worker(worker):
    hypervisor = worker.host.hypervisor
    create = hypervisor.create_paused

    def create_and_note(xml):
        create(xml)
        hypervisor.create_paused = create
        worker.note_process("boot", hypervisor.pid(*hypervisor.names()))

    hypervisor.create_paused = create_and_note
    machine = await worker.clone("first")
    await worker.note_answer("clone answers", machine)

    disks.create_volume(volume := layout.VOLUMES / "volume.ext4", 16 << 20)
    await machine.attach_volume(volume, 0, "volume")
    await machine.channel.call("detach", sync=True)
    devices = await machine.freeze()
    await machine.save_memory(memory := layout.SCRATCH / "memory")
    await machine.load_memory(memory)
    worker.note("saved bytes", [len(devices), memory.stat().st_size])
    await machine.take_over()
    await wake(machine, "first", SPEC)
    await worker.note_answer("answers after its save", machine)

    # Emulation inside emulation is too slow for a guest, but QEMU has all that it needs before one runs.
    host = dataclasses.replace(worker.host, platform=node.platform(worker.config, "tcg"))
    machine, snapshot = await worker.new_machine("emulated", host)
    await starting.launch_clone(machine, snapshot)
    worker.note_process("emulated", machine.pid)
    await machine.destroy()


async def worker_with_a_broken_parser(worker):
    await worker.note_answer("confined one adopted", worker.machines["first"])
    await worker.clone("second")


async def third_worker(worker):
    await worker.note_answer("unconfined one adopted", worker.machines["second"])
    await worker.clone("third")
    worker.note("denials", new_denials())
    worker.note("refusals", {name: worker.refusals(name) for name in worker.machines})
    for machine in worker.machines.values():
        await machine.destroy()
        shutil.rmtree(machine.domain.folder)
    with contextlib.suppress(AssertionError):  # libvirt forgets a VM some time after its QEMU has ended.
        await asyncio.to_thread(until, lambda: not worker.host.hypervisor.names())
    worker.note("left", sorted(worker.host.hypervisor.names()))
    worker.note("later denials", new_denials())


async def worker_with_too_strict_a_profile(worker):
    await worker.clone("fourth")
    new_denials()  # They are not the next node's.
    worker.note("finished", True)


async def work(driver, config, task):
    if task is worker_with_a_broken_parser:
        (parser := layout.make_folder(layout.ROOT / "bin") / "apparmor_parser").symlink_to("/bin/false")
        os.environ["PATH"] = f"{parser.parent}:{os.environ['PATH']}"
    if task is worker_with_too_strict_a_profile:
        usual = apparmor.profile
        apparmor.profile = lambda _: usual(Path("/usr/bin/another-qemu"))
    worker = Worker(driver, config)
    worker.note(f"warnings of {task.__name__}", [it.getMessage() for it in worker.warnings.buffer])
    async with asyncio.timeout(WORKER_SECONDS):
        await worker.adopt()
        await task(worker)


def enclose(driver):
    """As the node's process 1."""
    snapshots.BOOT_SECONDS = WORKER_SECONDS
    config = NodeConfig.model_validate_json(emulated.CONFIG.read_bytes())
    config = config.model_copy(update={"has_libvirt_daemon": driver == "daemon"})
    shutil.rmtree(config.state, ignore_errors=True)
    config.state.mkdir()
    enclosure.furnish(config)
    for task in (first_worker, worker_with_a_broken_parser, third_worker, worker_with_too_strict_a_profile):
        if not (child := os.fork()):
            try:
                asyncio.new_event_loop().run_until_complete(work(driver, config, task))
            except BaseException:
                traceback.print_exc()
                print(*new_denials(), sep="\n", flush=True)
                os._exit(1)
            os._exit(0)
        while (ended := os.wait())[0] != child:
            pass
        if ended[1]:
            sys.exit(f"{task.__name__} failed")


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    script = "unshare=$(python3 -c 'from cubenode import enclosure; print(*enclosure.unshare())')"
    script += "".join(f"; $unshare python3 -m tests.vm.test_apparmor {it}" for it in DRIVERS)
    return emulated.run(tmp_path_factory.mktemp("emulated"), ["sh", "-c", script], MACHINE_SECONDS)


@pytest.fixture(params=DRIVERS)
def seen(request, outcome):
    reports, console = outcome
    found = {it["name"]: it["value"] for it in reports if it["driver"] == request.param}
    assert "finished" in found, console
    return found


def test_every_qemu_has_the_profile_a_user_of_its_own_and_seccomp(seen):
    qemus = [seen[name] for name in ("boot", "first", "emulated", "third")]
    for qemu in qemus:
        assert qemu["label"] == CONFINED
        assert qemu["Name"] == ["qemu-system-x86"]  # A node counts its VMs by this.
        assert min(map(int, qemu["Uid"])) >= FIRST_VM_UID
        assert (qemu["Seccomp"], int(qemu["CapEff"][0], 16)) == (["2"], 0)
    assert seen["first"]["Uid"] != seen["third"]["Uid"]
    assert seen["warnings of first_worker"] == seen["warnings of third_worker"] == []


def test_a_confined_vm_is_cloned_and_saved_with_no_denial(seen):
    assert seen["clone answers"] == seen["answers after its save"] == 7
    assert min(seen["saved bytes"]) > 4096
    assert seen["denials"] == []


def test_the_profile_refuses_other_files_and_the_network(seen):
    assert seen["refusals"] == {"first": ["file", "socket"], "second": [], "third": ["file", "socket"]}
    assert any('profile="cubeweb-qemu" name="/tmp/' in line for line in seen["later denials"])


@pytest.mark.parametrize(
    ("worker", "why", "vm"),
    [
        ("worker_with_a_broken_parser", "apparmor_parser failed", "second"),
        ("worker_with_too_strict_a_profile", "Permission denied", "fourth"),
    ],
)
def test_a_node_that_cannot_use_the_profile_says_why_and_keeps_its_other_defences(seen, worker, why, vm):
    (warning,) = seen[f"warnings of {worker}"]
    assert "without an AppArmor profile" in warning
    assert why in warning
    assert (seen[vm]["label"], seen[vm]["Seccomp"]) == ("unconfined", ["2"])
    assert min(map(int, seen[vm]["Uid"])) >= FIRST_VM_UID


def test_a_new_worker_adopts_vms_with_and_without_the_profile(seen):
    assert seen["confined one adopted"] == seen["unconfined one adopted"] == 7
    assert seen["left"] == []


if __name__ == "__main__":
    enclose(sys.argv[1])
