"""Turns a request into a sandbox that is not yet stored: looks up what it names and fills in defaults."""

from datetime import timedelta
from typing import Any

from django.utils import timezone

from apps.accounts.models import Project
from apps.common.errors import Invalid
from apps.sandboxes import sources
from apps.sandboxes.models import PriorityClass, Sandbox, Snapshot, Template, TemplateVersion, random_word
from cubespec import sizes
from cubespec.placement.base import advise
from cubespec.qos import qos_class
from cubespec.requests import NewSandbox
from cubespec.resources import CPU, DISK, MEMORY, Resources, format_amount

MOST_OF_ANYTHING_ELSE = 1 << 40
# What a sandbox has in common with its snapshots, and with all that is made from them.
INHERITED = ("command", "env", "user", "workdir", "requests", "limits")
STORED_AS_GIVEN = {
    "annotations",
    "auto_resume",
    "checkpoint_every",
    "grace_period",
    "lifetime",
    "on_eviction",
    "on_expiry",
    "on_idle",
    "outputs",
    "paused_retention",
    "public_ports",
    "restart_policy",
    "scheduler_name",
}


def admit(
    project: Project, request: NewSandbox, version: TemplateVersion | None = None, *, is_pod: bool = False
) -> Sandbox:
    """Its template or its version may not be stored yet either."""
    snapshot = ready_snapshot(project, request.snapshot) if request.snapshot else None
    version = version or (snapshot.template_version if snapshot else version_for(project, request))
    template = version.template
    size = (
        {it: snapshot.inherited[it] for it in ("requests", "limits")} if snapshot else version.size(template)
    )
    defaults = Template(**size)
    requests, limits = resolve_resources(request, defaults)
    if snapshot and limits != defaults.limits:
        raise Invalid({"requests": f"must be within the limits of snapshot {snapshot}"})
    _check_volumes(project, request, may_wait=is_pod)
    sandbox = Sandbox(
        project=project,
        name=request.name
        or f"{template.name[:40].replace('_', '-').strip('.-') or 'sandbox'}-{random_word(8)}",
        labels=dict(request.labels),
        request=request.stored(),
        is_pod=is_pod,
        template=template,
        template_version=version,
        **(_inherited_program(request, snapshot) if snapshot else program_of(request, version)),
        requests=requests,
        limits=limits,
        cpu_request=requests.get(CPU, 0),
        memory_request=requests.get(MEMORY, 0),
        cpu_limit=limits.get(CPU, 0),
        memory_limit=limits.get(MEMORY, 0),
        disk_limit=limits.get(DISK, 0),
        **request.model_dump(include=STORED_AS_GIVEN),
        start_by=timezone.now() + timedelta(seconds=request.queue_timeout) if request.queue_timeout else None,
        network=request.network.model_dump(mode="json", exclude_defaults=True),
        private_network=request.private_network or "",
        idle_after=_idle_after(project, request),
        takes_values=request.takes_values,
        placement=request.stored_placement(),
        qos=qos_class(requests, limits if request.default_requests else request.limits),
        probes=request.probes.model_dump(mode="json", exclude_defaults=True),
        mounts=[mount.model_dump() for mount in request.mounts],
        saved_state=snapshot.state_to_start(from_disk=request.from_disk) if snapshot else {},
    )
    if priority_class := _priority_class(request.priority_class):
        sandbox.priority_class, sandbox.priority = priority_class.name, priority_class.value
        sandbox.preemption_policy = priority_class.preemption_policy
    return sandbox


def _idle_after(project: Project, request: NewSandbox) -> float | None:
    """The project's default is not for one that must not be paused, or that a connection could not wake."""
    is_exempt = request.on_eviction == "Terminate" or request.host_ports
    return (
        None
        if request.on_idle == "Ignore"
        else request.idle_after or (None if is_exempt else project.idle_after)
    )


def program_of(request: NewSandbox, version: TemplateVersion) -> dict[str, Any]:
    """With `image`, by Kubernetes' rules: a command replaces the entrypoint and its arguments."""
    command = request.command + request.args
    if request.image and not request.command and not version.start:  # A start command has taken its place.
        command = version.entrypoint + (request.args or version.arguments)
    return {
        "command": command,
        "env": version.env | request.env,
        "user": request.user or version.user,
        "workdir": request.workdir or version.workdir,
    }


def _inherited_program(request: NewSandbox, snapshot: Snapshot) -> dict[str, Any]:
    defaults = TemplateVersion(**{name: snapshot.inherited[name] for name in ("env", "user", "workdir")})
    return program_of(request, defaults) | {"command": snapshot.inherited["command"]}


def version_for(project: Project, request: NewSandbox) -> TemplateVersion:
    if request.image:
        version = sources.version_for_image(project, request.image)
        if request.image_pull_policy == "Never" and not version.template.pk:
            raise Invalid({"image": f"no template has {request.image}, and the pull policy is Never"})
    else:
        version = sources.find_version(project, request.template)
    if version.state == TemplateVersion.State.FAILED and version.build.due_at is None:
        raise Invalid(
            {"image" if request.image else "template": f"{version} could not be built. {version.message}"}
        )
    return version


def ready_snapshot(project: Project, name: str) -> Snapshot:
    if not (snapshot := project.snapshots.select_related("template").filter(name=name).first()):
        raise Invalid({"snapshot": f"project {project} has no snapshot {name!r}"})
    if snapshot.state != Snapshot.State.READY:
        raise Invalid({"snapshot": f"{name} is {snapshot.state}. {snapshot.message}".strip()})
    return snapshot


def _check_volumes(project: Project, request: NewSandbox, *, may_wait: bool) -> None:
    if not (wanted := {mount.volume for mount in request.mounts if mount.volume}):
        return
    nodes = dict(project.volumes.filter(deleted=False, name__in=wanted).values_list("name", "node__name"))
    if (missing := wanted - nodes.keys()) and not may_wait:
        raise Invalid({"mounts": f"project {project} has no volume {min(missing)!r}"})
    if len(set(nodes.values()) - {None}) > 1:
        places = ", ".join(f"{name} is on {node}" for name, node in sorted(nodes.items()) if node)
        raise Invalid({"mounts": f"its volumes must be on one node, but {places}"})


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
    requests = (template.requests if request.default_requests else {}) | request.limits | request.requests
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
