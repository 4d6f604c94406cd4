"""From what the SDK asks for to our own requests."""

import json
import re
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field

from apps.accounts.actors import Actor
from apps.common.errors import Invalid, Missing, parse
from apps.e2b.templates import names
from apps.e2b.wire import NotOffered, Timeout, Wire
from apps.sandboxes import sources
from cubespec.fields import MAX_SECONDS, Text
from cubespec.labels import ANNOTATED, ON_EVICTION, PRIVATE_NETWORK
from cubespec.network import EVERYTHING, NetworkPolicy, is_domain
from cubespec.placement.base import advise
from cubespec.requests import NewSandbox
from cubespec.resources import CPU, MEMORY, format_resources

DEFAULT_TIMEOUT = 300
OUR_KEYS = "cubeweb/"
BANDWIDTH = "cubeweb/bandwidth"
PLACEHOLDER = re.compile(r"\$\{e2b\.secrets\.([^{}]*)\}")


class Transform(Wire):
    headers: dict[str, Text] | None = None


class Rule(Wire):
    transform: Transform | None = None


def _as_rule(host: str, rules: list[Rule]) -> dict[str, Any]:
    """Of two rules that set the same header, the later wins."""
    given = (pair for it in rules if it.transform for pair in (it.transform.headers or {}).items())
    headers = {
        name.lower(): PLACEHOLDER.sub(lambda it: f"${{secret:{it[1].lower()}}}", value)
        for name, value in given
    }
    if any("${e2b." in it for it in headers.values()):
        raise NotOffered("workload identity (iam)")
    name, colon, port = host.partition(":")
    return {"host": name, "headers": headers} | (
        {"port": int(port) if port.isdecimal() and len(port) < 9 else port} if colon else {}
    )


class Egress(Wire):
    allow_out: list[Text] | None = None
    deny_out: list[Text] | None = None
    dns_servers: list[Text] | None = None
    egress_proxy: Any = None
    rules: dict[Text, list[Rule]] | None = None

    def policy(self, internet: bool | None, bandwidth: object) -> NetworkPolicy:
        if self.egress_proxy:
            raise NotOffered("an egress proxy")
        rules = [it for pair in (self.rules or {}).items() if (it := _as_rule(*pair))["headers"]]
        allow = [*(self.allow_out or ()), *(self.dns_servers or ())]
        deny = [*(self.deny_out or ()), *[EVERYTHING] * (internet is False)]
        # For E2B a list of addresses alone denies nothing.
        restricts = bool(deny) or any(is_domain(it.lower()) for it in allow)
        return parse(
            NetworkPolicy,
            {"allow": allow if restricts else [], "deny": deny, "bandwidth": bandwidth, "rules": rules},
        )


class NetworkChange(Egress):
    allow_internet_access: bool | None = Field(default=None, alias="allow_internet_access")


class Network(Egress):
    allow_public_traffic: bool | None = None
    expose_localhost_ports: bool | None = None
    mask_request_host: str | None = None
    https_ports: list[int] | None = None


class AutoResume(Wire):
    enabled: bool = False


class VolumeMount(Wire):
    name: str
    path: str


class Create(Wire):
    template_id: Annotated[Text, Field(alias="templateID", max_length=600)]
    timeout: Timeout = DEFAULT_TIMEOUT
    cpu_count: Annotated[int, Field(ge=1, le=1024)] | None = None
    memory_mb: Annotated[int, Field(ge=1, le=1 << 30)] | None = Field(default=None, alias="memoryMB")
    auto_pause: bool = False
    auto_pause_memory: bool = True
    auto_resume: AutoResume = AutoResume()
    paused_retention_seconds: Annotated[int, Field(ge=1)] | None = None
    allow_internet_access: bool | None = Field(default=None, alias="allow_internet_access")
    network: Network = Network()
    metadata: dict[str, str] | None = None
    env_vars: dict[str, str] | None = None
    secure: bool | None = None  # Every sandbox is. The SDK sends the token that it is given either way.
    iam: Any = None
    mcp: Any = None
    volume_mounts: list[VolumeMount] | None = None


def _pairs(text: str) -> dict[str, str]:
    pairs = [item.strip().partition("=") for item in text.split(",") if item.strip()]
    if not all(equals for _, equals, _ in pairs):
        raise ValueError("write KEY=VALUE, with commas between")
    return {key: value for key, _, value in pairs}


def _tolerations(text: str) -> list[dict[str, str]]:
    tolerations = []
    for pair, _, effect in (item.strip().partition(":") for item in text.split(",") if item.strip()):
        key, equals, value = pair.partition("=")
        tolerations.append(
            {"key": key, "effect": effect} | ({"value": value} if equals else {"operator": "Exists"})
        )
    return tolerations


# For each key of the metadata: the field that it sets, and how it is read if it is not JSON.
SCHEDULING: dict[str, tuple[str, Callable[[str], object]]] = {
    "cubeweb/priority-class": ("priority_class", str),
    "cubeweb/profile": ("scheduler_name", str),
    "cubeweb/node-selector": ("node_selector", _pairs),
    "cubeweb/tolerations": ("tolerations", _tolerations),
    "cubeweb/labels": ("labels", _pairs),
    "cubeweb/requests": ("requests", _pairs),
    ON_EVICTION: ("on_eviction", str),
    PRIVATE_NETWORK: ("private_network", str),
    **{key: (name, str) for name, key in ANNOTATED.items()},
}


def _scheduling(metadata: dict[str, str]) -> dict[str, Any]:
    fields = {}
    for key, text in metadata.items():
        if key in SCHEDULING:
            name, read = SCHEDULING[key]
            try:
                fields[name] = json.loads(text) if text.lstrip().startswith(("{", "[")) else read(text)
                parse(NewSandbox, {name: fields[name]})
            except (ValueError, RecursionError, Invalid) as error:
                raise Invalid({f"metadata {key}": str(error)}) from None
        elif key.startswith(OUR_KEYS) and key != BANDWIDTH:
            raise Invalid({f"metadata {key[:80]}": f"unknown key; {advise(key, [*SCHEDULING, BANDWIDTH])}"})
    return fields


def snapshot_name(given: str) -> str:
    """E2B writes `team/name:default`."""
    return given.rpartition("/")[2].removesuffix(":default")


def _source(actor: Actor, request: Create) -> dict[str, Any]:
    """A size is a limit here, so that it does not set a whole CPU aside."""
    project, name = actor.project(), snapshot_name(request.template_id)
    if project.snapshots.filter(name=name, expires_at=None).exists():
        if request.cpu_count or request.memory_mb:
            raise NotOffered("another size for a sandbox from a snapshot")
        return {"snapshot": name}
    try:
        template = sources.find_version(project, names.split(name)[0]).template
    except Invalid as unknown:
        raise Missing(unknown.message) from None
    name = names.as_reference(project, name)
    limits = {CPU: 1000 * (request.cpu_count or 0), MEMORY: (request.memory_mb or 0) << 20}
    limits = {name: limit for name, limit in limits.items() if limit}
    requests = {name: min(limit, template.requests.get(name, 0)) for name, limit in limits.items()}
    return {"template": name, "limits": format_resources(limits), "requests": format_resources(requests)}


def as_request(actor: Actor, request: Create, queue_timeout: float) -> NewSandbox:
    network, metadata = request.network, request.metadata or {}
    for feature, given in (
        ("workload identity (iam)", request.iam),
        ("MCP servers (mcp)", request.mcp),
        ("maskRequestHost", network.mask_request_host),
        ("httpsPorts", network.https_ports),
        ("exposeLocalhostPorts=false", network.expose_localhost_ports is False),
    ):
        if given:
            raise NotOffered(feature)
    source, scheduling = _source(actor, request), _scheduling(metadata)
    fields = {
        "annotations": metadata,
        "env": request.env_vars or {},
        "lifetime": max(request.timeout, 0.001),
        "on_expiry": "Pause" if request.auto_pause else "Delete",
        "auto_resume": request.auto_resume.enabled,
        "paused_retention": request.paused_retention_seconds
        and min(request.paused_retention_seconds, MAX_SECONDS),
        "queue_timeout": queue_timeout,
        "network": network.policy(request.allow_internet_access, metadata.get(BANDWIDTH)),
        "public_ports": bool(network.allow_public_traffic),
        "mounts": [{"volume": it.name, "path": it.path} for it in request.volume_mounts or ()],
        "requests": source.get("requests", {}) | scheduling.get("requests", {}),
    }
    return parse(NewSandbox, source | scheduling | fields)
