"""Warm pools: how many spare clones of a template each node is to keep."""

from apps.accounts.actors import Actor
from apps.kinds.writing import changing
from apps.nodes.models import Node
from apps.sandboxes.actions import templates
from apps.sandboxes.models import Template, TemplateVersion
from cubespec.messages import PoolSpec
from cubespec.resources import MEMORY
from cubespec.templates import DEFAULT_TAG, PoolBounds

LEAST_MEMORY_REQUEST = 64 << 20  # About what a spare takes, also where its template requests nothing.


def set_pool(actor: Actor, template: Template, bounds: PoolBounds) -> Template:
    """Spares are charged to no quota, so this is for operators."""
    actor.require_operator()
    with changing(actor, template, "pool", bounds.model_dump()) as template:
        template.pool_min, template.pool_max = bounds.min, bounds.max
        template.save(update_fields=["pool_min", "pool_max"])
        if bounds.min:
            templates.first_version(actor, template)
    return template


class DesiredPools:
    """All pools, read once for any number of nodes."""

    def __init__(self) -> None:
        ready = TemplateVersion.objects.filter(template__pool_max__gt=0, state=TemplateVersion.State.READY)
        ranked = sorted(ready.select_related("template"), key=lambda it: it.rank(DEFAULT_TAG))
        newest = {it.template_id: it for it in ranked}
        self._pools = [(version.template, _spec(version)) for version in newest.values()]

    def of(self, node: Node) -> list[PoolSpec]:
        if node.cordoned or node.memory_pressure_until or node.disk_pressure_until:
            return []
        return [
            spec
            for template, spec in self._pools
            if template.architecture == node.architecture and template.accelerator in ("", node.accelerator)
        ]


def _spec(version: TemplateVersion) -> PoolSpec:
    template = version.template
    return PoolSpec(
        template=version.spec(template),
        memory_request=max(template.requests.get(MEMORY, 0), LEAST_MEMORY_REQUEST),
        least=template.pool_min,
        most=template.pool_max,
        # A project's code is not run outside its quota. Beside a frozen start command, nothing can run.
        rehearses=template.project_id is None and not version.start,
    )
