"""Sandboxes, written as Pods or as our own kind."""

from collections.abc import Collection

from pydantic.alias_generators import to_camel

from cubespec.labels import ANNOTATED, ON_EVICTION, PRIVATE_NETWORK
from cubespec.manifests import known_fields
from cubespec.manifests.drafts.container import take_container
from cubespec.manifests.drafts.derived import readers_of
from cubespec.manifests.drafts.draft import Draft, Reader, ignore, refuse
from cubespec.manifests.drafts.mounts import take_mounts, take_own_mounts
from cubespec.manifests.field import Field
from cubespec.manifests.objects import Manifest
from cubespec.requests import MAX_GRACE_SECONDS, NewSandbox

OWN_FIELDS: dict[str, Reader] = readers_of(NewSandbox, "mounts") | {
    "nodeSelector": Field.labels,
    "idleAfter": Field.text,
    "checkpointEvery": Field.text,
    "portNames": lambda ports: {name: it.integer() for name, it in ports.entries().items()},
}
_AS_IN_A_POD = {
    key: OWN_FIELDS[key]
    for key in ("nodeSelector", "network", "affinity", "tolerations", "topologySpreadConstraints")
}
_REFUSED = {
    "initContainers ephemeralContainers": "a sandbox runs one container; put these steps in its command",
    "hostNetwork hostPID hostIPC": "a sandbox is a virtual machine, and shares nothing with its node",
    "hostAliases dnsConfig": "write /etc/hosts or /etc/resolv.conf from its command",
    "schedulingGates": "name an outside scheduler in schedulerName to hold a sandbox back",
    "readinessGates": "use a readinessProbe",
    "resourceClaims": "ask for an extended resource in resources.limits",
}
_IGNORED = """
    automountServiceAccountToken dnsPolicy enableServiceLinks hostUsers overhead
    runtimeClassName serviceAccount serviceAccountName setHostnameAsFQDN shareProcessNamespace subdomain"""


def draft_sandbox(manifest: Manifest) -> Draft:
    manifest.expect_keys(known_fields.OBJECT)
    draft = Draft.named(manifest)
    draft.take_metadata(manifest.metadata)
    draft.take("private_network", manifest.metadata["annotations"][PRIVATE_NETWORK])
    for name, key in ANNOTATED.items():
        draft.take(name, manifest.metadata["annotations"][key])
    take_own_spec(draft, manifest.root["spec"])
    return draft


def take_own_spec(draft: Draft, spec: Field, *also_known: str) -> None:
    draft.take_each(spec.expect_keys([*OWN_FIELDS, "mounts", *also_known], strict=True), OWN_FIELDS)
    take_own_mounts(draft, spec["mounts"])


def draft_pod(manifest: Manifest) -> Draft:
    manifest.expect_keys(known_fields.OBJECT)
    draft = Draft.named(manifest)
    take_pod(draft, manifest.root)
    return draft


def take_pod(draft: Draft, pod: Field, claims: Collection[str] = (), supplied: Collection[str] = ()) -> None:
    """From a Pod, or the template of one. Its owner adds the variables that are `supplied`."""
    spec = pod["spec"].required().expect_keys(known_fields.POD_SPEC)
    container = _only_container(spec["containers"])
    _check_what_is_not_kept(spec, draft.data.get("name"))
    draft.take_metadata(pod["metadata"])
    draft.put("default_requests", spec, False)
    draft.put("restart_policy", spec["restartPolicy"], spec["restartPolicy"].text() or "Always")
    draft.take("on_eviction", spec["onEviction"] or pod["metadata"]["annotations"][ON_EVICTION])
    draft.take("private_network", spec["privateNetwork"] or pod["metadata"]["annotations"][PRIVATE_NETWORK])
    for name, key in ANNOTATED.items():
        draft.take(name, spec[to_camel(name)] or pod["metadata"]["annotations"][key], _text_or_words)
    draft.take("lifetime", spec["activeDeadlineSeconds"], Field.integer)
    draft.take("grace_period", spec["terminationGracePeriodSeconds"], _grace_period)
    names = {
        "node_name": "nodeName",
        "scheduler_name": "schedulerName",
        "priority_class": "priorityClassName",
    }
    for name, key in names.items():
        if spec[key].text():
            draft.take(name, spec[key])
    draft.take_each(spec, _AS_IN_A_POD)
    take_container(draft, container, spec, supplied)
    take_mounts(draft, container["volumeMounts"], spec["volumes"], claims)


def _text_or_words(field: Field) -> str | list[str]:
    return field.words() if field.is_list else field.text()


def _grace_period(field: Field) -> int:
    if (seconds := field.integer()) > MAX_GRACE_SECONDS:
        field.warn(f"is shortened to {MAX_GRACE_SECONDS} seconds, the most that a sandbox gets")
    return min(seconds, MAX_GRACE_SECONDS)


def _only_container(listed: Field) -> Field:
    containers = list(listed)
    if not containers:
        raise listed.error("a pod needs a container")
    if len(containers) > 1:
        raise containers[1].error(
            "a second container is not supported: a sandbox runs one; give it its own Pod"
        )
    return containers[0].expect_keys(known_fields.CONTAINER)


def _check_what_is_not_kept(spec: Field, name: str | None) -> None:
    refuse(spec, _REFUSED)
    ignore(spec, _IGNORED)
    ignore(spec, "imagePullSecrets", "is ignored: give the project a login with `cubeweb login`")
    spec["os"]["name"].choice(["linux"], "linux")
    for key in ("hostname", "hostnameOverride"):
        if spec[key].text() not in ("", name):
            raise spec[key].error("is not supported: a sandbox's host name is its name")
    for key, usual in (("priority", "0"), ("preemptionPolicy", "PreemptLowerPriority")):
        if spec[key].text(usual) != usual:
            if not spec["priorityClassName"].text():
                raise spec[key].error("comes from a PriorityClass; name one in priorityClassName")
            spec[key].warn("is ignored: it comes from the priority class")
