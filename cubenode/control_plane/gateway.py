"""Where the control plane reaches this node's sandboxes: one connection for each stream."""

import asyncio
import contextlib
import hmac
import os
import secrets
import socket
import time

from cubenode import layout
from cubenode.config import NodeConfig
from cubenode.control_plane.trust import TrustedCertificates
from cubenode.sandboxes.reconciler import Reconciler
from cubenode.sandboxes.sandbox import Sandbox
from cubespec import tls
from cubespec.racing import race
from cubespec.streams import Event, Kind, SocketStream, Stream, StreamError

BACKLOG = 1024
GREETING_SECONDS = 10
ANSWER_SECONDS = 120
KILL_SECONDS = 20
WATCH_SECONDS = 1
UPLOADS = ("write_file", "write_folder", "write_in_volume", "import_changes", "mount_for_step")
NO_USE = ("metrics", "journal")  # Watching a sandbox does not keep it awake.
# Once begun, these may be silent for as long as they like.
OPEN_ENDED = (
    "exec",
    "follow_exec",
    *UPLOADS,
    "start_job",
    "follow_job",
    "feed_job",
    "connect",
    "ask",
    "follow_answer",
    "watch",
)


class Gateway:
    def __init__(self, reconciler: Reconciler, trusted: TrustedCertificates | None = None) -> None:
        self._reconciler, self._trusted = reconciler, trusted
        self.secret = secrets.token_urlsafe(32)

    async def listen(self, config: NodeConfig) -> str:
        """Returns where the control plane finds it."""
        if not (remote := config.remote):
            self._server = await asyncio.start_unix_server(
                self._serve, layout.SOCKETS / config.gateway_socket, backlog=BACKLOG
            )
            return f"local:{config.gateway_socket}"
        tls.keep_alive(listener := socket.socket(fileno=int(os.environ[layout.GATEWAY_VARIABLE])))
        listener.set_inheritable(False)
        self._trusted = trusted = self._trusted or TrustedCertificates(config)
        context = tls.pinned_to(trusted.pem, remote.identity, as_server=True)
        trusted.on_change = lambda: context.load_verify_locations(cadata=trusted.pem)
        self._server = await asyncio.start_server(
            self._serve, sock=listener, ssl=context, ssl_handshake_timeout=GREETING_SECONDS, backlog=BACKLOG
        )
        return f"tls:{remote.gateway_host}:{listener.getsockname()[1]}"

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(SocketStream(reader, writer)) as caller:
            # A TLS context cannot forget a certificate, so one that has been replaced is refused here.
            secure = writer.get_extra_info("ssl_object")
            if secure and not (
                self._trusted and self._trusted.includes(secure.getpeercert(binary_form=True))
            ):
                return
            try:
                async with asyncio.timeout(GREETING_SECONDS):
                    sandbox = self._admit(await caller.receive_event("connect"))
                    request = await caller.receive_event()
                if request["event"] == "logs":
                    await _send_logs(sandbox, request, caller)
                elif request["event"] == "settle":
                    await self._reconciler.settle(sandbox.order.id)
                    await caller.send_event("done", network_changes=sandbox.order.network_changes)
                else:
                    with (
                        contextlib.nullcontext() if request["event"] in NO_USE else sandbox.idleness.in_use()
                    ):
                        channel = await asyncio.wait_for(sandbox.channel(), ANSWER_SECONDS)
                        with contextlib.closing(await channel.open(request)) as guest:
                            await _relay(request, caller, guest)
            except StreamError as error:
                with contextlib.suppress(StreamError):
                    await caller.send_error(error)
            except TimeoutError:
                pass
            await _linger(reader, writer)

    def _admit(self, greeting: Event) -> Sandbox:
        if not hmac.compare_digest(str(greeting.get("secret")).encode(), self.secret.encode()):
            raise StreamError("unavailable", "The sandbox's node has restarted and not yet registered.")
        sandbox = self._reconciler.sandboxes.get(greeting["sandbox"])
        if sandbox is None or sandbox.order.generation != greeting["generation"]:
            raise StreamError("not_running", "The sandbox is not on its node.")
        return sandbox


async def _linger(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Closing with unread input would reset the connection, and the caller would lose the last answer."""
    with contextlib.suppress(OSError, RuntimeError):
        if writer.can_write_eof():
            writer.write_eof()
        while await reader.read(1 << 16):
            pass


async def _relay(request: Event, caller: SocketStream, guest: Stream) -> None:
    """Pass messages both ways until either end closes. A guest may be frozen, so the node keeps the time."""
    is_open_ended = request["event"] in OPEN_ENDED
    takes_input_slowly = is_open_ended and request["event"] not in UPLOADS
    began = time.monotonic()

    def patience() -> float | None:
        if request["event"] in ("exec", "follow_exec") and request["timeout"]:
            return max(0.0, began + float(request["timeout"]) - time.monotonic()) + KILL_SECONDS
        return None if is_open_ended else ANSWER_SECONDS

    async def inwards() -> None:
        with contextlib.suppress(StreamError):
            while True:
                message = await caller.receive()
                async with asyncio.timeout(None if takes_input_slowly else ANSWER_SECONDS):
                    await guest.send(*message)
        guest.close()  # What it has already sent is still passed on.
        await asyncio.Event().wait()

    async def outwards() -> None:
        seconds: float | None = min(ANSWER_SECONDS, patience() or ANSWER_SECONDS)
        while True:
            async with asyncio.timeout(seconds):
                message = await guest.receive()
            await caller.send(*message)
            seconds = patience()

    try:
        await race(inwards(), outwards(), _departure(caller))
    except TimeoutError:
        raise StreamError("no_answer", "The sandbox does not answer.") from None


async def _departure(caller: SocketStream) -> None:
    while not caller.other_end_left():
        await asyncio.sleep(WATCH_SECONDS)


async def _send_logs(sandbox: Sandbox, request: Event, caller: Stream) -> None:
    async def send() -> None:
        await caller.send_event("opened")
        async for data in sandbox.log(request["source"]).read(tail=request["tail"], follow=request["follow"]):
            await caller.send(Kind.OUTPUT, data)
        await caller.send_event("done")

    # The caller sends nothing more, so a receive that ends means that it has left.
    await race(send(), caller.receive())
