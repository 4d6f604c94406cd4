"""`cubeweb up`, step by step."""

import os
import shlex
import shutil
from pathlib import Path

from cubenode import images
from cubespec.resources import CPU, MEMORY, format_amount
from cubeweb import env_file
from cubeweb.home import BROKER_SOCKET, CONTROL_SOCKET, Home, cache_folder
from cubeweb.local import broker, checks, claims, environment, services
from cubeweb.local.foreground import Foreground
from cubeweb.local.options import Options
from cubeweb.local.supervisor import Child


class LocalCluster(Foreground):
    def __init__(self, home: Home, options: Options) -> None:
        super().__init__(home)
        self._options = options
        self._control_plane: list[Child] = []

    def _tend(self) -> None:
        if is_asked := self._home.restart_request.exists():
            self._terminal.log("up", "Restarting the control plane")
            self._supervisor.stop(self._control_plane)
        super()._tend()
        if is_asked:
            self._home.restart_request.unlink(missing_ok=True)

    def _launch_control_plane(self, children: list[Child]) -> None:
        self._control_plane += children
        self._launch(children)

    def _start(self) -> None:
        home, options, hold = self._home, self._options, self._held.enter_context
        if os.environ.get("CUBEWEB_REDIS_URL"):
            broker.refuse_cluster_mode()
        if options.nodes:
            self._check_machine(options.node)
        listener = hold(claims.listen(options.host, options.port, "--port"))
        for_nodes = hold(claims.listen(options.node_host, options.node_port, "--node-port"))
        hold(claims.lock_home(home))
        env_file.set_aside(home)
        shutil.rmtree(home.uploads)  # What is there was never finished.
        home.create()
        built = images.build_all(cache_folder(), self._terminal.progress) if options.nodes else None
        sockets = hold(claims.sockets_folder(home))
        local_listener = hold(claims.listen_locally(sockets / CONTROL_SOCKET))
        if not os.environ.get("CUBEWEB_REDIS_URL"):
            self._launch([services.broker(sockets)])
            self._wait(lambda: None if (sockets / BROKER_SOCKET).exists() else "Starting Redis")

        self._terminal.progress("Preparing the database")
        environment.export_addresses(options.host, options.node_host, for_nodes.getsockname()[1])
        environment.limit_malloc_arenas()
        environment.set_up_django(home)
        from cubeweb.local import database, shutdown

        operator = database.prepare(home)
        tokens = database.enroll_nodes(options.node_names)
        self._launch_control_plane(
            [
                services.web(listener, local_listener, for_nodes=for_nodes, number=it + 1)
                for it in range(options.webs)
            ]
        )
        if built:
            self._launch_nodes(tokens, built, sockets)
        tries_kvm = not options.node.accelerator and os.path.exists(checks.KVM_DEVICE)
        self._wait(lambda: database.awaited_node(options.node_names, tries_kvm=tries_kvm))
        # The scheduler comes last, so that paused sandboxes find their own nodes, and goes first, so that
        # they stay paused.
        self._held.callback(shutdown.pause_all, options.node_names, self._terminal, self._supervisor.tend)
        asked_at = database.ask_for_a_sweep()
        self._launch_control_plane(
            [
                *(services.scheduler(it + 1) for it in range(options.schedulers)),
                services.clock(),
                services.builder(),
            ]
        )
        self._held.callback(self._terminal.log, "up", "Stopping")
        self._wait(lambda: database.awaited_scheduler(asked_at))
        self._wait(lambda: database.awaited_snapshot(options.node_names))

        host = "127.0.0.1" if options.host in environment.ANY_ADDRESS else options.host
        url = environment.url_of("http", host, listener.getsockname()[1])
        env_file.write(home, url, database.operator_token(home, operator))
        self._held.callback(env_file.set_aside, home)
        self._terminal.end_progress()
        for node in database.nodes(options.node_names):
            cpu, memory = (format_amount(name, node.allocatable[name]) for name in (CPU, MEMORY))
            how = "KVM" if node.accelerator == "kvm" else f"emulation (TCG), as {node.accelerator_reason}"
            self._terminal.log("up", f"{node} is ready with {cpu} CPU and {memory} of memory. It uses {how}")
            if node.cpu_notice:
                self._terminal.log("up", f"{node}: {node.cpu_notice}")
            if node.cpu_enforcement.startswith("none: "):
                why = node.cpu_enforcement.removeprefix("none: ")
                self._terminal.log(
                    "up", f"{node} has no CPU weights, and limits CPU only inside guests: {why}"
                )
        self._welcome(url, operator.username)

    def _launch_nodes(self, tokens: dict[str, str], built: images.BuiltImages, sockets: Path) -> None:
        options, children = self._options, []
        millicores = options.node.resources(self._home.path, options.nodes)[0][CPU]
        for number, (name, token) in enumerate(tokens.items()):
            cgroup = self._held.enter_context(claims.node_cgroup(self._home, name, millicores))
            own = options.node.model_copy(update={"port_address": options.node_address(name)})
            config = services.node_config(name, token, own, self._home, built, sockets, cgroup, options.nodes)
            listening = {
                "peer_host": options.node_host,
                "peer_port": own.peer_port and own.peer_port + number,
            }
            children += services.node(config.model_copy(update=listening), own)
        self._launch(children)

    def _welcome(self, url: str, username: str) -> None:
        password = self._home.admin_password
        how = f"with the password in {_quoted(password)}" if password.exists() else "with its password"
        self._terminal.say(
            f"\nCubeWeb is ready. Ctrl-C stops it.\n\n"
            f"  Console   {url}/\n"
            f"  Log in    as {username}, {how}\n\n"
            f"In another terminal:\n\n"
            f"  . {_quoted(self._home.env)}\n"
            f"  {'cubeweb run base -- uname -r' if self._options.nodes else 'cubeweb node token'}\n"
        )


def _quoted(path: Path) -> str:
    return shlex.quote(str(path))
