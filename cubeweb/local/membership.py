"""A machine's place in a cluster that it has joined: how it gets it, and the file that keeps it."""

import json
import re
import socket
import ssl
from urllib.parse import urlsplit

import httpx
from pydantic import BaseModel, Field

from cubenode import layout
from cubenode.control_plane import trust
from cubenode.control_plane.control import complaint
from cubespec import tls
from cubespec.messages import PROTOCOL_HEADER, PROTOCOL_VERSION, Admission, Application
from cubeweb.cli.errors import CommandError
from cubeweb.home import Home, write_private
from cubeweb.local.options import NodeOptions

FORMAT = 2
FORMER_DEFAULT_CPU = "Westmere"
GATEWAY_PORT = 8444
CONNECT_SECONDS = 15


class Membership(BaseModel):
    format: int = FORMAT
    name: str
    url: str
    token: str = Field(repr=False)
    cluster_certificate: str
    identity: tls.Identity
    gateway_host: str | None = None  # None is the address from which it reaches the control plane.
    gateway_port: int = GATEWAY_PORT
    options: NodeOptions = NodeOptions()

    @classmethod
    def load(cls, home: Home) -> "Membership":
        try:
            stored = json.loads(home.membership.read_bytes())
            if stored["format"] > FORMAT:
                raise CommandError(f"{home.membership} was written by a newer CubeWeb. Upgrade this one.")
            # Format 1 stored the default as if it had been asked for.
            if stored["format"] == 1 and stored.get("options", {}).get("guest_cpu") == FORMER_DEFAULT_CPU:
                del stored["options"]["guest_cpu"]
            joined = cls.model_validate(stored | {"format": FORMAT})
            # The worker cannot write this file, so it keeps the certificates that it has learnt in its own
            # folder.
            newer = trust.stored_in(home.node(joined.name) / layout.TRUST.name, joined.token)
            return joined.model_copy(update={"cluster_certificate": newer or joined.cluster_certificate})
        except FileNotFoundError:
            raise CommandError(
                f"No node has joined a cluster from {home.path}. See `cubeweb node join --help`."
            ) from None
        except (ValueError, KeyError, TypeError, AttributeError):
            raise CommandError(
                f"{home.membership} is damaged. Restore it, or delete it and join again."
            ) from None

    def save(self, home: Home) -> None:
        write_private(home.membership, self.model_dump_json(indent=2))

    def own_address(self) -> str:
        """Connecting a datagram socket sends nothing, and shows the route."""
        if self.gateway_host:
            return self.gateway_host
        family, *_, address = socket.getaddrinfo(*place_of(self.url), type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect(address)
            return str(probe.getsockname()[0])


def place_of(url: str) -> tuple[str, int]:
    try:
        if (parts := urlsplit(url)).scheme == "https" and parts.hostname:
            return parts.hostname, parts.port or 443
    except ValueError:
        pass
    raise CommandError(
        "The URL must look like https://HOST:8443. `cubeweb node token` prints the whole command."
    )


def _pinned_certificate(url: str, fingerprint: str) -> str:
    try:
        certificate = ssl.get_server_certificate(place_of(url), timeout=CONNECT_SECONDS)
    except ssl.SSLError:
        raise CommandError(f"{url} does not speak TLS. Give the port for nodes, not the console's.") from None
    except OSError as error:
        raise CommandError(f"Nothing answers at {url}: {error.strerror or error}") from None
    if tls.fingerprint(certificate) != fingerprint:
        raise CommandError(
            f"{url} is not the cluster that made this token: its certificate differs. The token was not sent."
        )
    return certificate


def join(url: str, join_token: str, name: str) -> Membership:
    if not (parts := re.fullmatch(rf"({tls.JOIN_PREFIX}_[0-9a-f]+)\.([0-9a-f]{{64}})", join_token.strip())):
        raise CommandError("That is not a whole join token. `cubeweb node token` makes one.")
    certificate, identity = _pinned_certificate(url, parts[2]), tls.Identity.generate(name)
    try:
        response = httpx.post(
            f"{url.rstrip('/')}/node/v1/join/",
            content=Application(name=name, certificate=identity.certificate).model_dump_json(),
            headers={"Authorization": f"Bearer {parts[1]}", PROTOCOL_HEADER: str(PROTOCOL_VERSION)},
            verify=tls.pinned_to(certificate),
            timeout=4 * CONNECT_SECONDS,
            trust_env=False,
        )
    except httpx.HTTPError as error:
        raise CommandError(f"The connection to {url} broke: {error}") from None
    if not response.is_success:
        raise CommandError(complaint(response))
    admission = Admission.model_validate_json(response.content)
    return Membership(
        name=admission.name,
        url=url,
        token=admission.token,
        cluster_certificate=certificate,
        identity=identity,
    )
