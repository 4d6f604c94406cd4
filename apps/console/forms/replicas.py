"""What the forms of deployments and stateful sets have in common."""

from typing import Any, ClassVar

from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise
from pydantic import BaseModel

from apps.common.errors import Refusal
from apps.console.forms.fields import Number, Text
from apps.console.forms.sandbox import LIMITS, NETWORK, REACHED, RULES, SOURCES, Workload

REPLICA_BASICS = "name project template command replicas priority_class requests__cpu requests__memory labels"
REPLICA_SECTIONS: dict[StrOrPromise, str] = {
    _("Limits and other resources"): LIMITS,
    _("Where it may run"): f"{RULES} scheduler_name",
    _("Source and program"): "image args user workdir grace_period env annotations mounts probes lifecycle",
    _("Secrets and configuration"): SOURCES,
    _("Network"): f"{NETWORK} {REACHED}",
}


class ReplicasForm(Workload):
    request_model: ClassVar[type[BaseModel]]

    name = Text(_("Name"), required=True)
    replicas = Number(_("Replicas"), initial=2, required=True)

    def nested(self, values: Any) -> dict[str, Any]:
        sandbox = super().nested(values)
        own = {
            name: sandbox.pop(name)
            for name in self.request_model.model_fields.keys() - {"labels", "annotations"}
            if name in sandbox
        }
        return own | {"sandbox": {"labels": {"app": own["name"][:63].rstrip(".-")}} | sandbox}

    def blame(self, refusal: Refusal) -> None:
        refusal.fields = {path.removeprefix("sandbox").lstrip("."): it for path, it in refusal.fields.items()}
        super().blame(refusal)
