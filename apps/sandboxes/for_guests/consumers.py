"""The websockets that carry a stream into a guest. docs/api.md describes their messages."""

import asyncio
import contextlib
import json
from abc import ABC, abstractmethod
from collections.abc import Awaitable
from typing import Any
from urllib.parse import parse_qs

from apps.accounts.models import Role
from apps.accounts.revocation import permission_of
from apps.accounts.sockets import FIRST_MESSAGE_SECONDS, REVOKED, CallersSocket, identify
from apps.common.database import in_database
from apps.common.errors import Invalid, Refusal, parse
from apps.common.rest import read_json
from apps.kinds.api import InProject
from apps.sandboxes.actions.requests import enter_sandbox
from apps.sandboxes.for_guests import execution, guest, shell, ssh
from apps.sandboxes.for_guests.availability import when_awake
from apps.sandboxes.lookup import find_sandbox
from apps.sandboxes.models import Sandbox
from cubespec.fields import Input
from cubespec.requests import InteractiveExecution, Signal, TerminalSize
from cubespec.streams import Event, Kind, Stream, StreamError, decode_event

STALL_SECONDS = 2
REVOCATION = {"code": "not_authenticated", "message": "The credentials are no longer good."}
SILENCE = {"code": "timeout", "message": f"No command came within {FIRST_MESSAGE_SECONDS} s."}
CALLER_EVENTS: dict[str, type[Input]] = {"end_input": Input, "signal": Signal, "resize": TerminalSize}


class StreamConsumer(CallersSocket, ABC):
    """The caller's first message says what to open. Then bytes and events pass both ways."""

    caller_events = CALLER_EVENTS
    _stream: Stream | None = None
    _relay: asyncio.Task[None] | None = None
    _ended = False

    @abstractmethod
    async def open(self, request: object) -> tuple[Stream, Event]:
        """Returns the stream, and the event that tells the caller of it."""

    @abstractmethod
    def checked(self, payload: bytes) -> tuple[Event, bool]:
        """A guest's event as the caller gets it, and whether it is the last."""

    @property
    def reference(self) -> str:
        return str(self.scope["url_route"]["kwargs"]["reference"])

    @property
    def project_name(self) -> str | None:
        options = parse_qs(self.scope["query_string"].decode("latin-1"))
        return parse(InProject, {name: values[-1] for name, values in options.items()}).project

    async def cut_off(self, code: int) -> None:
        await self._end({"event": "error", **(REVOCATION if code == REVOKED else SILENCE)}, code)

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        if self._ended:
            return
        try:
            if self._stream is None:
                await self._start(read_json(text_data or "null"))
            else:
                with contextlib.suppress(StreamError):  # The relay tells of the stream's end.
                    await self._forward(self._stream, text_data, bytes_data)
        except (Refusal, StreamError) as error:
            await self._end({"event": "error", "code": error.code, "message": error.message})

    async def _start(self, request: object) -> None:
        if not (actor := await identify(self.scope)):
            raise Refusal(REVOCATION["message"], code=REVOCATION["code"])
        self.actor = actor
        stream, first = await self.open(request)
        self._stream = stream
        if self._ended:  # Its credentials were revoked while it waited.
            return stream.close()
        self._relay = asyncio.create_task(self._relay_output(stream, first))
        return None

    async def _forward(self, stream: Stream, text: str | None, data: bytes | None) -> None:
        if text is None:
            await self._patiently(stream.send_bytes(Kind.INPUT, data or b""))
            return
        event = read_json(text)
        name = str(event.pop("event", None)) if isinstance(event, dict) else ""
        if name not in self.caller_events:
            raise Invalid({"event": f"expected one of {', '.join(self.caller_events)}"})
        await self._patiently(stream.send_event(name, **parse(self.caller_events[name], event).model_dump()))

    async def _patiently(self, sending: Awaitable[None]) -> None:
        """While the command takes no input, nothing is read from the caller. Only writing shows a hang-up."""
        task = asyncio.ensure_future(sending)
        try:
            while not (await asyncio.wait([task], timeout=STALL_SECONDS))[0]:
                await self.send(json.dumps({"event": "input_stalled"}))
            await task
        except OSError:
            await self.disconnect(0)
        finally:
            task.cancel()

    async def _relay_output(self, stream: Stream, started: Event) -> None:
        with contextlib.suppress(OSError):  # The caller has left.
            try:
                await self.send(json.dumps(started))
                while True:
                    kind, payload = await stream.receive()
                    if kind in guest.OUTPUT_NAMES:
                        await self.send(bytes_data=bytes([kind]) + payload)
                        continue
                    event, is_last = self.checked(payload)
                    if is_last:
                        return await self._end(event)
                    await self.send(json.dumps(event))
            except StreamError as error:
                await self._end(error.as_event())

    async def _end(self, event: dict[str, Any], code: int = 1000) -> None:
        if not self._ended:
            self._ended = True
            if self._stream:
                self._stream.close()
            await self.send(json.dumps(event), close=code)

    async def disconnect(self, code: int) -> None:
        self._ended = True
        if self._stream and self._relay:
            self._relay.cancel()
            self._stream.close()


class ExecConsumer(StreamConsumer):
    async def open(self, request: object) -> tuple[Stream, Event]:
        asked = parse(InteractiveExecution, request)
        return await self.execute(asked.model_dump(), "exec", program=asked.command[0][:200])

    async def enter(self, verb: str, **audited: object) -> Sandbox:
        def enter() -> Sandbox:
            sandbox = find_sandbox(self.actor, self.reference, self.project_name)
            enter_sandbox(self.actor, sandbox, verb, **audited)
            return sandbox

        sandbox = await in_database(enter)
        self.guard(permission_of(self.actor, sandbox.project, Role.MEMBER))
        return sandbox

    async def execute(self, command: Event, verb: str, **audited: object) -> tuple[Stream, Event]:
        stream = await execution.start(await self.enter(verb, **audited), **command)
        return stream, stream.started.model_dump()

    def checked(self, payload: bytes) -> tuple[Event, bool]:
        return (event := guest.checked_exec_event(payload)), event["event"] == "exit"


class ShellConsumer(ExecConsumer):
    caller_events = {"resize": TerminalSize}

    async def open(self, request: object) -> tuple[Stream, Event]:
        asked = parse(shell.ShellRequest, request)
        sandbox = await self.enter("exec", program="shell")
        assert self.actor.user
        return await when_awake(sandbox, shell.attach, self.actor.user.pk, asked)

    def checked(self, payload: bytes) -> tuple[Event, bool]:
        """Before a pause the guest lets go. The page comes back when the sandbox runs."""
        if decode_event(payload)["event"] == "detached":
            return {"event": "detached"}, True
        return super().checked(payload)


class SshConsumer(ExecConsumer):
    caller_events = {"end_input": Input}

    async def open(self, request: object) -> tuple[Stream, Event]:
        login = parse(ssh.SshLogin, request)
        try:
            return await self.execute(ssh.command_for(login), "ssh", user=login.user)
        except StreamError as error:
            if error.code != "command_not_found":
                raise
            raise StreamError("no_ssh_server", f"{ssh.ADVICE} It also needs /bin/sh.") from None

    def checked(self, payload: bytes) -> tuple[Event, bool]:
        event, is_last = super().checked(payload)
        if event.get("exit_code") == ssh.NO_SERVER:
            raise StreamError("no_ssh_server", ssh.ADVICE)
        return event, is_last
