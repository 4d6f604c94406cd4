"""Sends deliveries from one event loop, so that a receiver that hangs holds only its own sockets."""

import asyncio
import contextlib
import functools
import json
import socket
import ssl
import threading
import time
from collections import Counter
from typing import Any

import httpx
from django.conf import settings
from django.utils import timezone
from standardwebhooks import Webhook as Signer

from apps.common.database import in_database
from apps.common.isolation import set_aside_on_error
from apps.common.threads import FairPool
from apps.webhooks import actions, addresses
from apps.webhooks.models import Delivery
from cubespec.encryption import UnknownKey
from cubespec.version import VERSION

AT_ONCE = 8  # For each webhook.
KEPT_ANSWER_BYTES = 1024
CONNECT_SECONDS = 5

# Looking a name up blocks a thread, and a project's own name server may be the one that hangs.
_LOOKUPS = FairPool("webhook lookups", 256, each=4)


class Undeliverable(Exception):
    pass


@functools.cache
def _trust() -> ssl.SSLContext:
    return ssl.create_default_context()


async def _addresses_of(url: httpx.URL, project_id: int) -> list[str]:
    look_up = functools.partial(socket.getaddrinfo, url.raw_host.decode(), None, type=socket.SOCK_STREAM)
    found = [str(it[4][0]) for it in await asyncio.wrap_future(_LOOKUPS.share_of(project_id).submit(look_up))]
    if not (allowed := list(filter(addresses.is_allowed, found))):
        raise Undeliverable(f"{addresses.refusal(found[0])}.")
    return allowed


def _signed(delivery: Delivery, body: bytes) -> dict[str, str]:
    now, secrets = timezone.now(), actions.signing_secrets(delivery.webhook)
    return {
        "webhook-id": delivery.message_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": " ".join(
            Signer(it).sign(delivery.message_id, now, body.decode()) for it in secrets
        ),
    }


async def _post(delivery: Delivery) -> tuple[int, bytes]:
    """It connects to the very address that it has checked, and follows no redirect."""
    url, body = httpx.URL(delivery.webhook.url), json.dumps(delivery.payload).encode()
    headers = _signed(delivery, body) | {"Host": url.netloc.decode(), "User-Agent": f"CubeWeb/{VERSION}"}
    headers |= {"Content-Type": "application/json", "Accept-Encoding": "identity"}
    options: dict[str, Any] = {"content": body, "headers": headers}
    options["extensions"] = {"sni_hostname": url.raw_host.decode()}
    timeout = httpx.Timeout(None, connect=CONNECT_SECONDS)
    async with httpx.AsyncClient(verify=_trust(), trust_env=False, timeout=timeout) as client:
        for address in await _addresses_of(url, delivery.webhook.project_id):
            try:
                async with client.stream("POST", url.copy_with(host=address), **options) as response:
                    return response.status_code, await _start_of(response)
            except (httpx.ConnectError, httpx.ConnectTimeout) as error:
                failure = f"Cannot connect to {address}: {str(error) or 'it does not answer'}"
    raise Undeliverable(failure)


async def _start_of(response: httpx.Response) -> bytes:
    """The status decides, so a body that is slow or broken does not fail the delivery."""
    answer = b""
    with contextlib.suppress(TimeoutError, httpx.HTTPError):
        async with asyncio.timeout(1):
            async for piece in response.aiter_raw():
                if len(answer := answer + piece) >= KEPT_ANSWER_BYTES:
                    break
    return answer[:KEPT_ANSWER_BYTES]


async def attempt(delivery: Delivery) -> dict[str, Any]:
    at, began, status, patience = (
        timezone.now(),
        time.monotonic(),
        None,
        settings.WEBHOOK_TIMEOUT.total_seconds(),
    )
    try:
        status, body = await asyncio.wait_for(_post(delivery), patience)
        answer = body.decode(errors="replace")
    except TimeoutError:
        answer = f"No answer came within {patience:g} s."
    except (Undeliverable, UnknownKey, OSError, UnicodeError, httpx.HTTPError, httpx.InvalidURL) as error:
        answer = str(error) or type(error).__name__
    seconds = round(time.monotonic() - began, 3)
    return {"at": at.isoformat(), "seconds": seconds, "status": status, "answer": answer.replace("\0", "")}


class Sender:
    def __init__(self) -> None:
        self._loop, self._wanted = asyncio.new_event_loop(), asyncio.Event()
        self._in_flight: Counter[int] = Counter()
        self._tasks: set[asyncio.Task[None]] = set()
        work = self._run()
        threading.Thread(
            target=self._loop.run_until_complete, args=[work], name="webhooks", daemon=True
        ).start()

    def wake(self) -> None:
        """From any thread."""
        self._loop.call_soon_threadsafe(self._wanted.set)

    async def _run(self) -> None:
        while await self._wanted.wait():
            self._wanted.clear()
            with set_aside_on_error("look for deliveries that are due"):
                for delivery in await in_database(actions.claim_due, dict(self._in_flight), AT_ONCE):
                    self._in_flight[delivery.webhook_id] += 1
                    self._tasks.add(task := asyncio.create_task(self._send(delivery)))
                    task.add_done_callback(self._tasks.discard)

    async def _send(self, delivery: Delivery) -> None:
        with set_aside_on_error(f"send the delivery {delivery.message_id}"):
            await in_database(actions.record_attempt, delivery, await attempt(delivery))
        self._in_flight -= Counter([delivery.webhook_id])
        self._wanted.set()


@functools.cache
def sender() -> Sender:
    return Sender()
