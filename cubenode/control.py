"""The node's calls to the control plane."""

import logging

import httpx

from cubenode import layout
from cubenode.config import NodeConfig
from cubespec.messages import Heartbeat, HeartbeatReply, Message, Order, Registration, Report, Welcome

log = logging.getLogger(__name__)


class Unreachable(Exception):
    """The control plane did not take a call. Whatever it was is repaired by a later heartbeat."""


class ControlPlane:
    def __init__(self, config: NodeConfig) -> None:
        self._client = httpx.AsyncClient(
            base_url="http://localhost/node/v1/",
            transport=httpx.AsyncHTTPTransport(uds=str(layout.SOCKETS / config.control_socket), verify=False),
            headers={"Authorization": f"Bearer {config.token}", "Content-Type": "application/json"},
            timeout=30,
            trust_env=False,
        )

    async def _call(self, path: str, message: Message | None = None, *, also: int = 0) -> httpx.Response:
        method, body = ("POST", message.model_dump_json()) if message else ("GET", None)
        try:
            response = await self._client.request(method, path, content=body)
        except httpx.HTTPError as error:
            raise Unreachable(f"the control plane does not answer ({error!r})") from error
        if not response.is_success and response.status_code != also:
            raise Unreachable(f"the control plane answered {response.status_code}: {response.text[:300]}")
        return response

    async def register(self, registration: Registration) -> Welcome:
        return Welcome.model_validate_json((await self._call("registration/", registration)).content)

    async def heartbeat(self, heartbeat: Heartbeat) -> HeartbeatReply:
        return HeartbeatReply.model_validate_json((await self._call("heartbeat/", heartbeat)).content)

    async def order(self, sandbox_id: str) -> Order | None:
        """None means that it is not bound here: said with 204, so that a proxy's 404 destroys nothing."""
        response = await self._call(f"sandboxes/{sandbox_id}/")
        return Order.model_validate_json(response.content) if response.status_code != 204 else None

    async def report(self, sandbox_id: str, report: Report) -> None:
        try:
            await self._call(f"sandboxes/{sandbox_id}/", report, also=409)
        except Unreachable as error:
            log.warning("The report on sandbox %s waits for the next heartbeat: %s", sandbox_id, error)
