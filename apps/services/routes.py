"""Where a sandbox's connection to an address of its project leads, and with what permission."""

import contextlib
import time
from dataclasses import dataclass, field
from ipaddress import IPv4Address
from urllib.parse import urlsplit

from django.conf import settings
from django.db.models import Q, QuerySet

from apps.accounts.actors import CLUSTER
from apps.common.errors import Refusal
from apps.nodes.models import Node
from apps.sandboxes.actions import sleeping
from apps.sandboxes.actions.pausing import resume_sandbox
from apps.sandboxes.models import Sandbox
from apps.services import endpoints
from apps.services.models import SERVICE_RANGE, Peer, SandboxAddress, Service
from cubespec.peers import MAX_ENDPOINTS, TICKET_SECONDS, Endpoint, Route, Ticket
from cubespec.reasons import Reason

MOST_AWAITED = 8
ANY_ADDRESS = ("0.0.0.0", "::")


@dataclass
class Target:
    """The sandboxes behind an address. With no services, every port of theirs is open to the caller."""

    sandboxes: QuerySet[Sandbox]
    services: list[Service] = field(default_factory=list)

    @property
    def is_sticky(self) -> bool:
        return any(it.session_affinity for it in self.services)

    def ports_of(self, sandbox: Sandbox) -> dict[str, int] | None:
        return endpoints.ports_of(self.services, sandbox) if self.services else None


def _target(caller: Sandbox, address: IPv4Address) -> Target | None:
    if address in SERVICE_RANGE:
        service = caller.project.services.filter(address=str(address), headless=False).first()
        return Target(endpoints.selected(service), [service]) if service else None
    known = SandboxAddress.objects.filter(project=caller.project_id, address=str(address))
    rows = endpoints.reachable(caller.project_id).filter(pk__in=known.values("pk"))
    if not (sandbox := rows.first()):
        return None
    if caller.private_network and caller.private_network == sandbox.private_network:
        return Target(rows)
    services = [it for it in caller.project.services.filter(headless=True) if endpoints.selects(it, sandbox)]
    return Target(rows, services) if services else None


def _host_of(peer: Peer, caller: Node) -> str:
    """A node of the control plane's own machine does not know the address that others reach it at."""
    if peer.node.certificate or not caller.certificate:
        return "localhost" if peer.host in ANY_ADDRESS else peer.host
    return urlsplit(settings.NODE_URL).hostname or peer.host


def _endpoint(caller: Node, sandbox: Sandbox, target: Target) -> Endpoint:
    assert sandbox.node
    peer, expires = sandbox.node.peer, int(time.time()) + TICKET_SECONDS
    ticket = Ticket(
        sandbox=sandbox.pk, generation=sandbox.generation, ports=target.ports_of(sandbox), expires=expires
    )
    return Endpoint(
        ticket=ticket.signed(peer.secret),
        node=sandbox.node.name,
        host=_host_of(peer, caller),
        port=peer.port,
        certificate=peer.certificate,
    )


def route(caller: Sandbox, address: IPv4Address, *, resumes: bool) -> tuple[Route, list[Sandbox]]:
    """Also returns the sandboxes to wait for, if none can take the connection now."""
    assert caller.node
    if not (target := _target(caller, address)):
        return Route(), []
    serves = endpoints.serving(target.services) if target.services else endpoints.RUNS
    serving = target.sandboxes.filter(serves, node__peer__isnull=False).select_related("node__peer")
    if found := list(serving.order_by("pk" if target.is_sticky else "?")[:MAX_ENDPOINTS]):
        return Route(
            endpoints=[_endpoint(caller.node, it, target) for it in found], is_sticky=target.is_sticky
        ), []
    coming = target.sandboxes.filter(endpoints.returning() & ~Q(reason=Reason.RESUME_FAILED))
    if not (awaited := list(coming.select_related("project")[:MOST_AWAITED])):
        return Route(), []
    if resumes and not coming.exclude(endpoints.SLEEPS).exists():
        with contextlib.suppress(Refusal):
            if awaited[0].is_away_for_idleness:
                sleeping.wake(awaited[0])
            else:
                resume_sandbox(CLUSTER, awaited[0])
    ports = target.ports_of(awaited[0])
    return Route(awaited_ports=None if ports is None else list(ports)), awaited
