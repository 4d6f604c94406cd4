from apps.accounts.actors import Actor
from apps.kinds.binding import Binding, Values
from apps.services.models import Service, new_service_address
from cubespec.kinds import service
from cubespec.services import NewService


class Services(Binding[Service]):
    model, kind = Service, service.KIND

    def columns(self, request: NewService) -> Values:
        ports = [it.model_dump(mode="json", exclude_none=True) for it in request.ports]
        return super().columns(request) | {"ports": ports}

    def check(self, actor: Actor, row: Service, before: Service | None) -> None:
        super().check(actor, row, before)
        while not before and row.project.services.filter(address=row.address).exists():
            row.address = new_service_address()
