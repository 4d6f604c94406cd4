"""The names that a sandbox can look up in its project."""

from ipaddress import IPv4Address

from django.db import IntegrityError
from django.db.models import Q

from apps.sandboxes.models import Sandbox
from apps.services import endpoints
from apps.services.models import SandboxAddress, Service
from cubespec.peers import DOMAIN, MAX_ENDPOINTS, Addresses


def look_up(caller: Sandbox, name: str) -> Addresses:
    """`NAME` is a service, or a sandbox of its private network. `NAME.SERVICE` is a headless service's."""
    project = caller.project.name.lower()
    suffixes = (f".{project}.svc.{DOMAIN}", f".{project}.svc", f".{project}", "")
    for short in (name.removesuffix(it) for it in suffixes if name.endswith(it)):
        if (found := _look_up(caller, short)).exists:
            return found
    return Addresses()


def _look_up(caller: Sandbox, name: str) -> Addresses:
    services, (host, _, domain) = caller.project.services, name.rpartition(".")
    if caller.private_network and name:
        neighbours = endpoints.reachable(caller.project_id).filter(private_network=caller.private_network)
        if found := list(
            neighbours.filter(Q(name=name) | Q(pk=name) | Q(host_name=name)).values_list("pk", flat=True)[:1]
        ):
            return _addresses(caller, found)
    if not (service := services.filter(name=domain).first()) or (host and not service.headless):
        return Addresses()
    if not service.headless:
        return Addresses(addresses=[IPv4Address(service.address)], exists=True)
    return _members(caller, service, host)


def _members(caller: Sandbox, service: Service, host: str) -> Addresses:
    members = endpoints.selected(service).filter(endpoints.serving([service]) | endpoints.returning())
    members = members.filter(Q(name=host) | Q(host_name=host)) if host else members
    found = _addresses(caller, list(members.order_by("name").values_list("pk", flat=True)[:MAX_ENDPOINTS]))
    return found if host else found.model_copy(update={"exists": True})


def _addresses(caller: Sandbox, sandbox_ids: list[str]) -> Addresses:
    known = dict(SandboxAddress.objects.filter(pk__in=sandbox_ids).values_list("pk", "address"))
    addresses = [known.get(it) or _new_address(caller.project_id, it) for it in sandbox_ids]
    return Addresses(addresses=list(map(IPv4Address, addresses)), exists=bool(addresses))


def _new_address(project_id: int, sandbox_id: str, tries: int = 5) -> str:
    try:
        return SandboxAddress.objects.get_or_create(pk=sandbox_id, project_id=project_id)[0].address
    except IntegrityError:  # Another sandbox has the address that was drawn.
        if not tries:
            raise
        return _new_address(project_id, sandbox_id, tries - 1)
