"""Turns a request into a sandbox that is not yet stored: looks up what it names and fills in defaults."""

from django.db.models import Q

from apps.accounts.models import Project
from apps.common.errors import Invalid
from apps.sandboxes.models import PriorityClass, Sandbox, Template, random_word
from cubespec import sizes
from cubespec.placement.base import advise
from cubespec.requests import NewSandbox
from cubespec.resources import Resources, format_amount

MOST_OF_ANYTHING_ELSE = 1 << 40


def admit(project: Project, request: NewSandbox) -> Sandbox:
    template = _template(project, request.template)
    requests, limits = resolve_resources(request, template)
    sandbox = Sandbox(
        project=project,
        name=request.name or f"{template.name[:40].rstrip('.-')}-{random_word(8)}",
        labels=dict(request.labels),
        template=template,
        command=request.command,
        env=template.env | request.env,
        user=request.user or template.user,
        workdir=request.workdir or template.workdir,
        requests=requests,
        limits=limits,
        lifetime=request.lifetime,
        placement=request.stored_placement(),
        scheduler_name=request.scheduler_name,
        on_eviction=request.on_eviction,
        grace_period=request.grace_period,
    )
    if priority_class := _priority_class(request.priority_class):
        sandbox.priority_class, sandbox.priority = priority_class.name, priority_class.value
        sandbox.preemption_policy = priority_class.preemption_policy
    return sandbox


def _template(project: Project, name: str) -> Template:
    usable = Template.objects.filter(Q(project=None) | Q(project=project))
    if template := usable.filter(name=name).first():
        return template
    advice = advise(name, usable.values_list("name", flat=True)[:50])
    raise Invalid({"template": f"there is no template {name!r}; {advice}"})


def _priority_class(name: str | None) -> PriorityClass | None:
    if name is None:
        return PriorityClass.objects.filter(global_default=True).first()
    if found := PriorityClass.objects.filter(name=name).first():
        return found
    known = list(PriorityClass.objects.values_list("name", flat=True)[:50])
    advice = advise(name, known) if known else "an operator has yet to make one"
    raise Invalid({"priority_class": f"there is no priority class {name!r}; {advice}"})


def resolve_resources(request: NewSandbox, template: Template) -> tuple[Resources, Resources]:
    """A lone limit is also the request. A lone request raises the template's limit if it is above it."""
    for field, amounts in (("requests", request.requests), ("limits", request.limits)):
        for name, amount in amounts.items():
            least = sizes.SMALLEST.get(name, 0) if field == "limits" else 0
            most = sizes.LARGEST.get(name, MOST_OF_ANYTHING_ELSE)
            if not least <= amount <= most:
                allowed = f"from {format_amount(name, least)} to {format_amount(name, most)}"
                raise Invalid({f"{field}.{name}": f"{format_amount(name, amount)} is not {allowed}"})
    requests = template.requests | request.limits | request.requests
    limits = {
        name: max(limit, requests.get(name, 0)) for name, limit in template.limits.items()
    } | request.limits
    for name, limit in limits.items():
        if requests.get(name, 0) > limit:
            amounts_text = (
                f"{format_amount(name, requests[name])} is above its limit of {format_amount(name, limit)}"
            )
            raise Invalid({f"requests.{name}": amounts_text})
    return requests, limits
