"""The websocket of `cubeweb port-forward`, which carries one TCP connection."""

from typing import Annotated

from pydantic import Field

from apps.accounts.actors import Actor
from apps.accounts.audit import audit_use
from apps.accounts.models import Role
from apps.accounts.revocation import permission_of
from apps.common.database import in_database
from apps.common.errors import Invalid, Missing, Unavailable, parse
from apps.deployments.models import Deployment
from apps.ports.proxy import open_port
from apps.sandboxes.for_guests.consumers import StreamConsumer
from apps.sandboxes.lookup import find_sandbox
from apps.sandboxes.models import Sandbox
from apps.services import endpoints
from apps.services.models import Service
from cubespec.fields import Input, Line
from cubespec.reasons import Reason
from cubespec.streams import Event, Stream, decode_event

Target = Sandbox | Service | Deployment


class Tunnel(Input):
    port: Annotated[int, Field(ge=1, le=65535)] | Line


def _admit(actor: Actor, collection: str, name: str, project: str | None, port: int | str) -> Target:
    target: Target | None
    if collection == "sandboxes":
        target = find_sandbox(actor, name, project)
    else:
        rows = getattr(actor.project(project), collection)
        if "\0" in name or not (target := rows.filter(name=name).first()):
            raise Missing(f"There is no {rows.model._meta.verbose_name} {name[:253]!r}.")
    actor.require(target.project, Role.MEMBER)
    audit_use(actor, "port_forward", target, port=port)
    return target


def _number(port: int | str, names: dict[str, int]) -> int:
    if not (number := names.get(port) if isinstance(port, str) else port):
        raise Invalid({"port": f"there is no port named {port!r}"})
    return number


def _behind(service: Service, port: int | str) -> tuple[Sandbox, int] | None:
    """A sandbox that serves, or else one that will, with the port that the service's leads to."""
    offered = [it for it in service.ports if it["protocol"] == "TCP"]
    entry = next((it for it in offered if port in (it["port"], it.get("name"))), None)
    if not entry and (service.ports or not service.headless):
        listed = ", ".join(str(it["port"]) for it in offered) or "none"
        raise Invalid({"port": f"service {service} has no TCP port {port}. It has {listed}"})
    selected = endpoints.selected(service).order_by("pk" if service.session_affinity else "?")
    sandbox = selected.filter(endpoints.serving([service])).first()
    sandbox = sandbox or selected.filter(endpoints.returning()).exclude(reason=Reason.RESUME_FAILED).first()
    inner = entry.get("targetPort", entry["port"]) if entry else port
    return (sandbox, _number(inner, sandbox.request.get("port_names", {}))) if sandbox else None


async def _connect(target: Target, port: int | str) -> Stream:
    if isinstance(target, Sandbox):
        return await open_port(target.pk, _number(port, target.request.get("port_names", {})))
    if isinstance(target, Deployment):
        return await open_port(target.host_id, _number(port, target.sandbox.get("port_names", {})))
    if not (found := await in_database(_behind, target, port)):
        raise Unavailable(f"Service {target} has no ready sandbox.")
    return await open_port(found[0].pk, found[1])


class TunnelConsumer(StreamConsumer):
    caller_events = {"end_input": Input}

    async def open(self, request: object) -> tuple[Stream, Event]:
        port, collection = parse(Tunnel, request).port, self.scope["url_route"]["kwargs"]["collection"]
        target = await in_database(_admit, self.actor, collection, self.reference, self.project_name, port)
        self.guard(permission_of(self.actor, target.project, Role.MEMBER))
        return await _connect(target, port), {"event": "opened"}

    def checked(self, payload: bytes) -> tuple[Event, bool]:
        decode_event(payload)
        return {"event": "done"}, True
