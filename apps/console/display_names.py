"""The words of the API, as the console shows them."""

from django.utils.translation import gettext_lazy as _
from django.utils.translation import pgettext_lazy
from django_stubs_ext import StrOrPromise

from apps.sandboxes.states import State
from cubespec.reasons import Reason

# With the tone of each one's badge.
STATES: dict[str, tuple[StrOrPromise, str]] = {
    "Running": (_("Running"), "good"),
    "Starting": (_("Starting"), "busy"),
    "Pending": (_("Pending"), "waiting"),
    "Restarting": (_("Restarting"), "bad"),
    "Pausing": (_("Pausing"), "leaving"),
    "Paused": (_("Paused"), "asleep"),
    "Terminating": (_("Terminating"), "quiet"),
    "Succeeded": (_("Succeeded"), "done"),
    "Failed": (_("Failed"), "bad"),
    "Deleted": (_("Deleted"), "quiet"),
    "Ready": (_("Ready"), "good"),
    "NotReady": (_("Not ready"), "bad"),
    "Cordoned": (_("Cordoned"), "waiting"),
    "Draining": (_("Draining"), "leaving"),
    "MemoryPressure": (_("Short of memory"), "bad"),
    "DiskPressure": (_("Short of disk"), "bad"),
    "Building": (_("Building"), "busy"),
    "NotBuilt": (_("Built on first use"), "quiet"),
    "Saving": (_("Saving"), "busy"),
    "Bound": (_("Bound"), "good"),
    "Progressing": (_("Rolling out"), "busy"),
    "Complete": (_("Complete"), "good"),
    "Waiting": (_("Waiting"), "waiting"),
    "Suspended": (_("Suspended"), "asleep"),
    "Stopping": (_("Stopping"), "leaving"),
    "Stopped": (_("Stopped"), "quiet"),
    "Retrying": (_("To be retried"), "leaving"),
    "NotBegun": (_("Not begun"), "blank"),
    "Stalled": (_("Stalled"), "bad"),
    "Expired": (_("Expired"), "quiet"),
    "Delivered": (_("Delivered"), "good"),
    "Resumes": (_("Is paused, and resumes when there is room"), "good"),
    "FromCheckpoint": (_("Goes back to its last checkpoint"), "leaving"),
    "Restarts": (_("Starts anew"), "leaving"),
    "Replaced": (_("Is replaced"), "leaving"),
    "Terminated": (_("Is terminated"), "bad"),
    "Lost": (_("Is lost"), "bad"),
    "Stays": (_("Stays on the node"), "bad"),
    "created": (_("New"), "good"),
    "configured": (_("Changed"), "busy"),
    "unchanged": (_("Unchanged"), "quiet"),
    "placed": (_("Placed"), "good"),
    "preempt": (_("Preempts"), "leaving"),
    "awaiting-victims": (_("Waits for room to be made"), "leaving"),
    "throttled": (_("Waits for its turn to start"), "waiting"),
    "unschedulable": (_("Fits nowhere"), "waiting"),
}

WORDS: dict[str, StrOrPromise] = {
    "viewer": _("Viewer"),
    "member": _("Member"),
    "admin": _("Admin"),
    "read": _("Read"),
    "write": _("Read and write"),
    "operator": _("Operator"),
    "kvm": "KVM",
    "tcg": _("Emulation"),
    "cpu": "CPU",
    "memory": _("Memory"),
    "ephemeral-storage": _("Disk"),
    "pods": _("Sandboxes"),
    "Pause": _("Pause"),
    "Terminate": _("Terminate"),
    "Delete": _("Delete"),
    "LeastAllocated": _("Empty nodes"),
    "MostAllocated": _("Full nodes"),
    "Reclaimed": _("It has borrowed its room"),
    "TimeSliceEnded": _("Its time slice has ended"),
    "WithItsGang": _("With its gang"),
}

FILTERS: dict[str, StrOrPromise] = {
    "NodeAffinityNames": _("Named in its affinity"),
    "NodeReady": _("Ready"),
    "NodeUnschedulable": _("Not cordoned"),
    "NodeName": _("Has the name asked for"),
    "TaintToleration": _("Taints tolerated"),
    "NodeAffinity": _("Has the labels asked for"),
    "TemplateSupport": _("Can run its template"),
    "RecentFailure": _("Has not just failed it"),
    "NodePorts": _("Host ports free"),
    "NodeResourcesFit": _("Has room"),
    "VmMemory": _("Within its cap on VM memory"),
    "VolumeBinding": _("Holds its volumes"),
    "VolumeZone": _("In its volumes' zone"),
    "PodTopologySpread": _("Keeps the spread even"),
    "PodAffinity": _("Near the sandboxes asked for"),
    "PodAntiAffinity": _("Away from the sandboxes asked for"),
    "ExistingAntiAffinity": _("Welcome among its sandboxes"),
    "StartLimit": _("Not starting too many"),
}

SCORES: dict[str, StrOrPromise] = {
    "TaintToleration": _("Few PreferNoSchedule taints that it does not tolerate"),
    "NodeAffinity": _("The node labels that it prefers"),
    "PodTopologySpread": _("An even spread"),
    "InterPodAffinity": _("The neighbours that it prefers"),
    "NodeResourcesFit": _("Free room, or with MostAllocated a full node"),
    "NodeResourcesBalancedAllocation": _("CPU and memory equally full"),
    "ImageLocality": _("Its template is already there"),
    "StateLocality": _("It was paused there"),
    "WarmPool": _("A clone is ready there"),
    "FewestSandboxes": _("Few sandboxes"),
    "RoundRobin": _("Each node in turn"),
    "ResourceRatio": _("Room for the most copies"),
    "MeasuredLoad": _("Low measured use"),
}

# Of sandboxes' states and events. Other languages translate these.
REASONS: dict[str, StrOrPromise] = {it.value: pgettext_lazy("reason", it.value) for it in Reason if it}


def choices(*values: str) -> list[tuple[str, StrOrPromise]]:
    return [(value, WORDS.get(value, value)) for value in values]


LIVING_STATES = [state for state in STATES if state in State.values and state != State.DELETED]
