"""All that a sandbox can be asked for."""

from typing import Any

from django.core.exceptions import ValidationError
from django.utils.translation import gettext_lazy as _

from apps.common.errors import Invalid, parse
from apps.console.forms import rows
from apps.console.forms.base import Form, project_field
from apps.console.forms.fields import (
    Choice,
    Command,
    Counts,
    Duration,
    Pairs,
    Quantity,
    Structure,
    Switch,
    Text,
    Words,
)
from apps.console.visible import visible
from apps.sandboxes.models import PriorityClass, Snapshot, Template, Volume
from apps.scheduling.models import Profile
from cubespec.labels import HOSTNAME
from cubespec.probes import Lifecycle, Probes
from cubespec.profiles import DEFAULT_PROFILE
from cubespec.requests import NewSandbox
from cubespec.resources import CPU, DISK, MEMORY

REQUESTS = "requests__cpu requests__memory"
LIMITS = f"limits__cpu limits__memory requests__{DISK} limits__{DISK} requests__others"
RULES = "node_selector node_name tolerations affinity topology_spread_constraints host_ports"
NETWORK = "network__allow network__deny network__bandwidth network__offline network__rules"
SOURCES = "env_from files_from expand_command"
REACHED = "public_ports private_network port_names"
MOST_SUGGESTIONS = 100


class Sized(Form):
    requests__cpu = Quantity(
        CPU, _("CPU request"), _("What the scheduler sets aside. Blank for the template's."), example="250m"
    )
    limits__cpu = Quantity(CPU, _("CPU limit"), _("The most that it can use."), example="1")
    requests__memory = Quantity(MEMORY, _("Memory request"), example="128Mi")
    limits__memory = Quantity(MEMORY, _("Memory limit"), example="512Mi")


for _prefix, _label in (
    ("requests", _("Disk request")),
    ("limits", _("Disk limit")),
):  # Python cannot spell these names.
    Sized.declared_fields[f"{_prefix}__{DISK}"] = Quantity(DISK, _label, example="4Gi")


class NetworkForm(Form):
    network__allow = Words(
        _("Allow"), _("Addresses, ranges and names. Alone, it denies the rest."), example="*.example.org"
    )
    network__deny = Words(_("Deny"), _("Addresses and ranges."), example="203.0.113.0/24")
    network__bandwidth = Text(_("Bandwidth"), _("Bytes a second, each way."), example="10Mi")
    network__offline = Switch(_("No network at all"))
    network__rules = rows.HeaderRules(
        _("Headers"), _("Its node sets them in HTTPS requests, so a key in them never enters the sandbox.")
    )


class Workload(Sized, NetworkForm):
    """What a sandbox and a deployment's replicas have in common."""

    project = project_field()
    template = Text(_("Template"), _("NAME, or NAME:3 for a version."), example="base", offers="templates")
    image = Text(_("Or an image"), _("It is built into a template first."), example="python:3.12-slim")
    image_pull_policy = Choice(
        _("Look the image up again"),
        choices=[
            ("", _("Only for the tag latest")),
            ("Always", _("Always")),
            ("IfNotPresent", _("Only if it has not been pulled")),
            ("Never", _("Never")),
        ],
    )
    command = Command(
        _("Command"), _("With none, it runs until it is deleted or expires."), example="sleep 600"
    )
    labels = Pairs(_("Labels"), example="app=web")
    requests__others = Pairs(_("Extended resources"), example="example.com/gpu=1")

    priority_class = Choice(_("Priority class"))
    scheduler_name = Text(
        _("Profile"), _("Or the name of an outside scheduler."), example=DEFAULT_PROFILE, offers="profiles"
    )
    grace_period = Duration(_("Grace period"), _("Between SIGTERM and its end."), example="30s")

    node_selector = Pairs(_("Node selector"), _("Labels that its node must have."), example="zone=a")
    node_name = Text(_("Node"), _("Only this one."))
    tolerations = rows.Tolerations(_("Tolerations"), _("Taints that do not keep it off a node."))
    affinity = rows.Affinities(
        _("Affinity"),
        _(
            "A rule with a weight from 1 to 100 is preferred, and any other required. "
            "Of the required rules for nodes, one is enough."
        ),
    )
    topology_spread_constraints = rows.Spread(_("Topology spread"))
    host_ports = rows.HostPorts(_("Host ports"))

    args = Command(_("Arguments"), _("They follow the command, or the image's entrypoint."))
    user = Text(_("User"))
    workdir = Text(_("Working folder"))
    env = Pairs(
        _("Environment"), _("Every viewer can read these. Put keys in a secret."), example="MODE=fast"
    )
    env_from = rows.Variables(_("Variables"), _("With no key, each key becomes a variable."))
    files_from = rows.SourceFiles(_("Files"), _("With no key, each key becomes a file."))
    expand_command = Switch(_("Replace $(NAME) in the command with that variable"))
    annotations = Pairs(_("Annotations"))
    mounts = rows.Mounts(_("Mounts"))
    probes = Structure(
        Probes,
        _("Probes"),
        _("startup, readiness and liveness, in YAML."),
        example="readiness: {tcpSocket: {port: 8000}}",
    )
    lifecycle = Structure(
        Lifecycle, _("Hooks"), _("postStart and preStop, in YAML."), example="preStop: {sleep: {seconds: 5}}"
    )
    public_ports = Switch(_("Ports open without a token"))
    private_network = Text(_("Private network"), _("Sandboxes with the same one reach each other by name."))
    port_names = Counts(_("Names of ports"), _("A service can use them."), example="http=8000")

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        classes = [(it.name, f"{it.name} ({it.value})") for it in PriorityClass.objects.order_by("-value")]
        self.fields["priority_class"].choices = [("", _("The default")), *classes]  # type: ignore[attr-defined]

    def suggestions(self) -> dict[str, Any]:
        kinds: dict[str, Any] = {
            "templates": Template,
            "profiles": Profile,
            "volumes": Volume,
            "snapshots": Snapshot,
        }
        names = {
            key: visible(self.actor, model).values_list("name", flat=True)[:MOST_SUGGESTIONS]
            for key, model in kinds.items()
        }
        return names | {"topology-keys": [HOSTNAME, "topology.kubernetes.io/zone"]}


def outputs_field() -> Words:
    return Words(_("Outputs"), _("Files and folders that are saved when its command ends."), example="/out")


class SandboxForm(Workload):
    name = Text(_("Name"), _("Blank to have one made up."))
    snapshot = Text(_("Or a snapshot"), offers="snapshots")
    from_disk = Switch(_("Boot from the snapshot's disk, without its memory"))
    lifetime = Duration(_("Lifetime"), _("From its start. Blank for no end."))
    on_expiry = Choice(_("At its end"), choices=[("", _("Delete it")), ("Pause", _("Pause it"))])
    on_eviction = Choice(
        _("When it is evicted"),
        choices=[("", _("Pause it, and resume it when there is room")), ("Terminate", _("Terminate it"))],
    )
    queue_timeout = Duration(
        _("Longest wait"), _("It is deleted unless it has started by then."), example="10m"
    )
    restart_policy = Choice(
        _("Restart"), choices=[("", _("Never")), ("OnFailure", _("On failure")), ("Always", _("Always"))]
    )
    paused_retention = Duration(_("Keep while paused"), example="30d")
    auto_resume = Switch(_("A call to one of its ports resumes it"))
    idle_after = Duration(
        _("Idle after"),
        _("Unused for so long, it may sleep until its next use. Blank for the project's."),
        example="5m",
    )
    on_idle = Choice(
        _("When it is idle"),
        choices=[
            ("", _("Sleep if another waits for its room")),
            ("Pause", _("Sleep at once")),
            ("Ignore", _("Never sleep")),
        ],
    )
    checkpoint_every = Duration(
        _("Checkpoint every"), _("If its node is lost, it resumes from the last one."), example="5m"
    )
    outputs = outputs_field()
    no_default_requests = Switch(_("Request only what is stated here, as a Pod does"))

    sections = {
        "": f"name project template command lifetime on_expiry {REQUESTS} priority_class labels",
        _("Limits and other resources"): f"{LIMITS} no_default_requests",
        _("Where it may run"): RULES,
        _(
            "Queue and eviction"
        ): "scheduler_name queue_timeout on_eviction grace_period paused_retention auto_resume",
        _("Sleep and checkpoints"): "idle_after on_idle checkpoint_every",
        _("Source and program"): "image image_pull_policy snapshot from_disk args restart_policy user "
        "workdir outputs env annotations mounts probes lifecycle",
        _("Secrets and configuration"): SOURCES,
        _("Network"): f"{NETWORK} {REACHED}",
    }

    @classmethod
    def showing(cls, request: Any) -> dict[str, Any]:
        return super().showing({**request, "no_default_requests": not request.get("default_requests", True)})

    def nested(self, values: Any) -> dict[str, Any]:
        data = super().nested(values)
        data["default_requests"] = not data.pop("no_default_requests", False)
        return data

    def would_ask_for(self, request: NewSandbox) -> bool:
        """Whether its initial values, sent as they are, make this very request."""
        try:
            values = {name: self.fields[name].clean(value) for name, value in self.initial.items()}
            return parse(NewSandbox, self.nested(values)).stored() == request.stored()
        except (ValidationError, Invalid):
            return False
