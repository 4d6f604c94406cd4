"""Calls to the code interpreter's port. Unlike those to other ports, their answers outlast a preemption."""

import json
import secrets

from starlette.types import Send

from apps.accounts.audit import audit_use
from apps.common.database import in_database
from apps.common.rest import read_json
from apps.e2b.envd.call import Call
from apps.e2b.envd.connect import MAX_MESSAGE
from apps.e2b.wire import read_bytes
from apps.ports import headers
from apps.ports.access import INTERPRETER_PORT
from apps.ports.http import Exchange, until_caller_leaves
from apps.sandboxes.for_guests import availability, guest
from apps.sandboxes.models import Sandbox
from apps.secrets.values import variables_of
from cubespec.environment import TRUST_VARIABLES, supplied_variables
from cubespec.racing import race
from cubespec.streams import Kind, Stream


def _added_variables(sandbox: Sandbox) -> dict[str, str]:
    trust = TRUST_VARIABLES if sandbox.network.get("rules") else {}
    return {name: it for name, it in trust.items() if name not in sandbox.env} | variables_of(sandbox)


async def forward(call: Call, target: bytes, send: Send) -> None:
    request, tag = call.request, secrets.token_hex(8)
    given = await read_bytes(request, MAX_MESSAGE)
    fields = [pair for pair in headers.inwards(request) if pair[0] != b"content-length"]

    async def send_call(sandbox: Sandbox) -> tuple[Exchange, Stream]:
        body = given
        if target == b"/execute" and isinstance(cell := read_json(given), dict):
            await in_database(audit_use, call.actor, "run_code", sandbox)
            env = supplied_variables(sandbox.pk, sandbox.name, sandbox.template.name) | sandbox.env
            env |= await in_database(_added_variables, sandbox) if sandbox.takes_values else {}
            body = json.dumps(cell | {"sandbox_env": env}).encode()  # Its server is older than it.
        exchange = Exchange(request.method, target, [*fields, (b"content-length", b"%d" % len(body))])
        stream, _ = await guest.start_operation(sandbox, "ask", port=INTERPRETER_PORT, tag=tag)
        await stream.send_bytes(Kind.INPUT, exchange.head + exchange.encode(body) + exchange.encode(None))
        await stream.send_event("end_input")
        await stream.receive_event("asked")
        return exchange, stream

    exchange, stream = await call.once_there(send_call)
    answer = availability.follow(call.sandbox_id, stream, "follow_answer", tag=tag)
    received = (data async for kind, data in answer if kind is Kind.OUTPUT and data)
    await race(exchange.relay_answer(received, send), until_caller_leaves(request))
