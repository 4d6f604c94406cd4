"""The websocket of an interactive command. docs/api.md describes its messages."""

import asyncio
import contextlib
import json
from collections.abc import Awaitable
from typing import Any
from urllib.parse import parse_qs

from apps.accounts.actors import Actor
from apps.accounts.models import Role
from apps.accounts.revocation import permission_of
from apps.accounts.sockets import FIRST_MESSAGE_SECONDS, REVOKED, CallersSocket, identify
from apps.common.database import in_database
from apps.common.errors import Invalid, Refusal, parse
from apps.common.rest import read_json
from apps.kinds.api import InProject
from apps.sandboxes.actions.requests import enter_sandbox
from apps.sandboxes.for_guests import execution, guest
from apps.sandboxes.lookup import find_sandbox
from apps.sandboxes.models import Sandbox
from cubespec.requests import Input, InteractiveExecution, Signal, TerminalSize
from cubespec.streams import Event, Kind, Stream, StreamError

STALL_SECONDS = 2
REVOCATION = {"code": "not_authenticated", "message": "The credentials are no longer good."}
SILENCE = {"code": "timeout", "message": f"No command came within {FIRST_MESSAGE_SECONDS} s."}
CALLER_EVENTS: dict[str, type[Input]] = {"end_input": Input, "signal": Signal, "resize": TerminalSize}


class ExecConsumer(CallersSocket):
    _stream: Stream | None = None
    _relay: asyncio.Task[None] | None = None
    _ended = False

    async def cut_off(self, code: int) -> None:
        await self._end({"event": "error", **(REVOCATION if code == REVOKED else SILENCE)}, code)

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        if self._ended:
            return
        try:
            if self._stream is None:
                await self._start(parse(InteractiveExecution, read_json(text_data or "null")))
            else:
                with contextlib.suppress(StreamError):  # The relay tells of the stream's end.
                    await self._forward(self._stream, text_data, bytes_data)
        except (Refusal, StreamError) as error:
            await self._end({"event": "error", "code": error.code, "message": error.message})

    async def _start(self, request: InteractiveExecution) -> None:
        if not (actor := await identify(self.scope)):
            raise Refusal(REVOCATION["message"], code=REVOCATION["code"])
        sandbox = await in_database(self._enter, actor, request)
        self.guard(permission_of(actor, sandbox.project, Role.MEMBER))
        self._stream = stream = await execution.start(sandbox, **request.model_dump())
        if self._ended:  # Its credentials were revoked while it waited.
            return stream.close()
        self._relay = asyncio.create_task(self._relay_output(stream, stream.started.model_dump()))
        return None

    def _enter(self, actor: Actor, request: InteractiveExecution) -> Sandbox:
        options = {
            name: values[-1]
            for name, values in parse_qs(self.scope["query_string"].decode("latin-1")).items()
        }
        sandbox = find_sandbox(
            actor, self.scope["url_route"]["kwargs"]["reference"], parse(InProject, options).project
        )
        enter_sandbox(actor, sandbox, "exec", program=request.command[0][:200])
        return sandbox

    async def _forward(self, stream: Stream, text: str | None, data: bytes | None) -> None:
        if text is None:
            await self._patiently(stream.send_bytes(Kind.INPUT, data or b""))
            return
        event = read_json(text)
        name = str(event.pop("event", None)) if isinstance(event, dict) else ""
        if name not in CALLER_EVENTS:
            raise Invalid({"event": f"expected one of {', '.join(CALLER_EVENTS)}"})
        await self._patiently(stream.send_event(name, **parse(CALLER_EVENTS[name], event).model_dump()))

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
                    elif (event := guest.checked_exec_event(payload))["event"] == "exit":
                        return await self._end(event)
                    else:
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
