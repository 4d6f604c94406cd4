"""Process 1 of a node's own network, mount and process namespaces.

It keeps the worker running, and replaces it on SIGHUP. VMs outlive a worker that dies, but when this process
ends the kernel removes every process, mount and network device of the node, however it ended.
"""

import contextlib
import os
import signal
import stat
import sys
from pathlib import Path

from cubenode import layout
from cubenode.backoff import RestartBackoff
from cubenode.config import NodeConfig
from cubenode.guest import linux
from cubenode.host import programs
from cubenode.host.confinement import NODE_OOM_SCORE, set_oom_score

HOPELESS_EXITS = 3


def unshare() -> list[str]:
    """An ordinary user is given a user namespace too."""
    as_user = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
    namespaces = ["--net", "--mount", "--pid", "--mount-proc", "--kill-child"]
    return [programs.find("unshare"), *as_user, *namespaces]


def command(config_file: Path) -> list[str]:
    return [*unshare(), sys.executable, "-P", "-m", "cubenode.enclosure", str(config_file)]


def _mount_folders(config: NodeConfig) -> None:
    folders = {layout.STATE: config.state, layout.CACHE: config.cache, layout.SOCKETS: config.sockets}
    folders |= {layout.CGROUP: config.cgroup} if config.cgroup else {}
    # Opened first, since they may lie under /run. Covering /run also hides the host's systemd from libvirt.
    opened = {target: os.open(source, os.O_PATH) for target, source in folders.items()}
    linux.mount("tmpfs", "/run", "tmpfs", linux.MS_NOSUID, "mode=755")
    layout.make_folder(layout.ROOT)
    for target, descriptor in opened.items():
        target.mkdir()
        linux.mount(f"/proc/self/fd/{descriptor}", target, flags=linux.MS_BIND | linux.MS_REC)
        os.close(descriptor)
    layout.STATE.chmod(0o711)


def _supply_accounts() -> None:
    """libvirt insists on accounts from its system daemon's package, which would change the firewall."""
    ids = {"root": 0} | dict.fromkeys(
        ("nobody", "libvirt-qemu", "qemu", "kvm", "tss", "swtpm"), layout.NOBODY
    )
    for file, form in (("passwd", "{0}:x:{1}:{1}::/:/bin/false\n"), ("group", "{0}:x:{1}:\n")):
        (layout.ROOT / file).write_text("".join(form.format(*account) for account in ids.items()))
        linux.mount(layout.ROOT / file, f"/etc/{file}", flags=linux.MS_BIND)


def _prepare_for_root() -> None:
    _supply_accounts()
    # libvirt would make cgroups of its own, outside the node's.
    with contextlib.suppress(OSError):
        linux.detach("/sys/fs/cgroup")
    # Each VM has a user of its own, who needs KVM. The host's device keeps its mode.
    with contextlib.suppress(OSError):
        os.mknod("/run/kvm", stat.S_IFCHR, os.stat("/dev/kvm").st_rdev)
        os.chmod("/run/kvm", 0o666)
        linux.mount("/run/kvm", "/dev/kvm", flags=linux.MS_BIND)


def _keep_worker_running() -> None:
    signals = {signal.SIGCHLD, signal.SIGHUP, signal.SIGTERM}
    signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    backoff = RestartBackoff()
    while True:
        backoff.started()
        arguments = [sys.executable, "-P", "-m", "cubenode.worker"]
        worker = os.posix_spawn(sys.executable, arguments, os.environ, setsigmask=())
        asked: set[int] = set()
        while (status := _reap(worker)) is None:
            if (number := signal.sigwait(signals)) != signal.SIGCHLD and not asked & {number, signal.SIGTERM}:
                asked.add(number)
                os.kill(worker, signal.SIGTERM if number == signal.SIGTERM else signal.SIGKILL)
        if signal.SIGTERM in asked:
            return
        if asked:
            continue
        delay = backoff.after_exit()
        if backoff.quick_exits >= HOPELESS_EXITS and not any(
            name.isdigit() and name != "1" for name in os.listdir("/proc")
        ):
            sys.exit("The worker keeps failing, and there is no VM to keep")
        with contextlib.suppress(OSError):  # Nobody may be reading.
            os.write(1, f"The worker ended with status {status}; restarting it in {delay} s\n".encode())
        if signal.sigtimedwait({signal.SIGTERM}, delay):
            return


def _reap(worker: int) -> int | None:
    """Collect every ended child, VMs included. Returns the worker's status if it was among them."""
    status = None
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == worker:
                status = os.waitstatus_to_exitcode(ended[1])
    return status


def furnish(config: NodeConfig) -> None:
    """Make new namespaces into what a node expects."""
    os.umask(0o022)
    _mount_folders(config)
    if os.geteuid() == 0:
        _prepare_for_root()
    os.chdir("/")


def main() -> None:
    set_oom_score("self", NODE_OOM_SCORE)
    furnish(NodeConfig.model_validate_json(Path(sys.argv[1]).read_bytes()))
    _keep_worker_running()


if __name__ == "__main__":
    main()
