"""The node's calls to the control plane."""

import contextlib
import logging
import re
import ssl
from collections.abc import AsyncIterator

import httpx

from cubenode import layout
from cubenode.config import NodeConfig
from cubenode.control_plane.trust import TrustedCertificates
from cubenode.errors import NodeError
from cubespec import tls
from cubespec.messages import (
    PROTOCOL_HEADER,
    PROTOCOL_VERSION,
    DigestList,
    Heartbeat,
    HeartbeatReply,
    HostReport,
    Message,
    Order,
    Registration,
    Report,
    Trust,
    UploadEnd,
    Welcome,
)
from cubespec.peers import Addresses, NameQuery, PeerListener, Route, RouteQuery
from cubespec.values import Values

CALL_SECONDS = 15
TRANSFER_SECONDS = 300
NUDGE_SILENCE_SECONDS = 25
CONNECTIONS = httpx.Limits(
    max_connections=None, keepalive_expiry=20
)  # A heartbeat never waits for a transfer.

log = logging.getLogger(__name__)


class Unreachable(Exception):
    """The control plane did not take a call. Whatever it was is repaired by a later heartbeat."""


class Disowned(Unreachable):
    """The control plane does not know this node's token."""


class Interrupted(Unreachable):
    """A transfer broke off, or met a control plane that is starting. It can be carried on."""


class Unwanted(Unreachable):
    """Nothing needs the state that is being uploaded any more."""


def _is_passing(response: httpx.Response) -> bool:
    """A store that fails says so by its code, and is not waited for."""
    codes = ("unavailable", "wrong_offset", "rate_limited")
    with contextlib.suppress(ValueError, KeyError, TypeError):
        return response.json()["code"] in codes
    return response.status_code in (502, 503, 504)  # From a proxy.


def complaint(response: httpx.Response) -> str:
    try:
        return str(response.json()["message"])
    except (ValueError, KeyError, TypeError):
        return f"The control plane answered {response.status_code}."


class ControlPlane:
    def __init__(self, config: NodeConfig) -> None:
        self._config, self.trusted = config, TrustedCertificates(config)
        self._client = self._connect()
        self._has_told_trust = False  # An earlier worker may have stored some, and not said so.

    def _connect(self) -> httpx.AsyncClient:
        config = self._config
        trust = tls.pinned_to(self.trusted.pem) if config.remote else False
        return httpx.AsyncClient(
            base_url=f"{'https' if config.remote else 'http'}://localhost/node/v1/",
            transport=httpx.AsyncHTTPTransport(
                uds=str(layout.SOCKETS / config.control_socket), verify=trust, limits=CONNECTIONS
            ),
            headers={
                "Authorization": f"Bearer {config.token}",
                "Content-Type": "application/json",
                PROTOCOL_HEADER: str(PROTOCOL_VERSION),
            },
            timeout=httpx.Timeout(CALL_SECONDS, pool=None),
            trust_env=False,
        )

    async def _call(self, path: str, message: Message | None = None, *, also: int = 0) -> httpx.Response:
        method, body = ("POST", message.model_dump_json()) if message else ("GET", None)
        try:
            response = await self._client.request(method, path, content=body)
        except (httpx.HTTPError, OSError) as error:
            raise Unreachable(f"the control plane does not answer ({error!r})") from error
        if response.status_code == 401:
            raise Disowned(complaint(response))
        if not response.is_success and response.status_code != also:
            raise Unreachable(complaint(response))
        return response

    @contextlib.asynccontextmanager
    async def transfer(
        self, method: str, path: str, content: AsyncIterator[bytes] | bytes | None = None
    ) -> AsyncIterator[httpx.Response]:
        """A call whose body, or whose answer, is a stream."""
        try:
            async with self._client.stream(
                method, path, content=content, timeout=TRANSFER_SECONDS
            ) as response:
                if not response.is_success:
                    await response.aread()
                    fault = Interrupted if _is_passing(response) else Unreachable
                    fault = Unwanted if response.status_code == 410 else fault
                    raise (NodeError if response.status_code == 404 else fault)(complaint(response))
                yield response
        except (httpx.HTTPError, ssl.SSLError, ConnectionError) as error:
            raise Interrupted(f"The store does not answer ({error!r})") from error
        except OSError as error:
            raise Unreachable(f"The transfer failed ({error!r})") from error

    async def nudges(self) -> AsyncIterator[list[str]]:
        """The ids of sandboxes to look at, until the stream is lost."""
        with contextlib.suppress(httpx.HTTPError, OSError):
            async with self._client.stream("GET", "nudges/", timeout=NUDGE_SILENCE_SECONDS) as response:
                if response.is_success:
                    async for line in response.aiter_lines():
                        yield re.findall("[a-z0-9]+", line)

    async def register(self, registration: Registration) -> Welcome:
        return Welcome.model_validate_json((await self._call("registration/", registration)).content)

    async def heartbeat(self, heartbeat: Heartbeat) -> HeartbeatReply:
        return HeartbeatReply.model_validate_json((await self._call("heartbeat/", heartbeat)).content)

    async def renew_trust(self, fingerprints: list[str]) -> None:
        """Fetch the certificates that a heartbeat's answer names, and confirm that they are stored."""
        if not (self._config.remote and fingerprints):
            return
        try:
            while self.trusted.fingerprints != set(fingerprints) or not self._has_told_trust:
                response = await self._call("trust/", Trust(certificates=self.trusted.certificates))
                wanted = Trust.model_validate_json(response.content).certificates
                fingerprints = list(map(tls.fingerprint, wanted))
                self._has_told_trust = self.trusted.fingerprints == set(fingerprints)
                if not self._has_told_trust:
                    self.trusted.replace(wanted)
                    earlier, self._client = self._client, self._connect()
                    await earlier.aclose()
        except (Unreachable, OSError) as error:
            log.warning("Cannot take the cluster's next certificate yet: %s", error)

    async def order(self, sandbox_id: str) -> Order | None:
        """None means that it is not bound here: said with 204, so that a proxy's 404 destroys nothing."""
        response = await self._call(f"sandboxes/{sandbox_id}/")
        return Order.model_validate_json(response.content) if response.status_code != 204 else None

    async def values(self, sandbox_id: str) -> Values:
        return Values.model_validate_json((await self._call(f"sandboxes/{sandbox_id}/values/")).content)

    async def look_up(self, sandbox_id: str, query: NameQuery) -> Addresses:
        return Addresses.model_validate_json(
            (await self._call(f"sandboxes/{sandbox_id}/names/", query)).content
        )

    async def route(self, sandbox_id: str, query: RouteQuery) -> Route:
        return Route.model_validate_json((await self._call(f"sandboxes/{sandbox_id}/routes/", query)).content)

    async def announce(self, listener: PeerListener) -> None:
        await self._call("peer/", listener)

    async def end_upload(self, name: str, end: UploadEnd) -> None:
        await self._call(f"held/{name}/", end, also=410)

    async def no_longer_stored(self, digests: list[str]) -> list[str]:
        response = await self._call("parts/", DigestList(digests=digests))
        return DigestList.model_validate_json(response.content).digests

    async def report_hosts(self, sandbox_id: str, report: HostReport) -> None:
        await self._call(f"sandboxes/{sandbox_id}/hosts/", report)

    async def report(self, sandbox_id: str, report: Report) -> bool:
        """Whether it was taken."""
        try:
            return (await self._call(f"sandboxes/{sandbox_id}/", report, also=409)).is_success
        except Unreachable as error:
            log.warning("The report on sandbox %s waits for the next heartbeat: %s", sandbox_id, error)
            return False
