"""What a Pod's one container gives its sandbox."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from cubespec.manifests import known_fields
from cubespec.manifests.drafts import sources
from cubespec.manifests.drafts.draft import Draft, ignore, quantities, refuse
from cubespec.manifests.field import Field, Location
from cubespec.manifests.pods import read_host_port
from cubespec.probes import Hook, Lifecycle, Probe, Probes
from cubespec.requests import MAX_PROGRAM_BYTES
from cubespec.sources import VARIABLE_USE

_REFUSED = {
    "restartPolicy restartPolicyRules": "give the Pod a restartPolicy",
    "volumeDevices": "mount the claim as a folder, with volumeMounts",
}
_IGNORED = "resizePolicy stdinOnce terminationMessagePath terminationMessagePolicy tty"
_USER_KEYS = ("runAsUser", "runAsGroup")


class _Variables:
    """Expands `$(NAME)` and `$$` as the kubelet does."""

    def __init__(self) -> None:
        self.env: dict[str, str] = {}
        self._added = 0

    def expand(self, field: Field) -> str:
        def replace(match: re.Match[str]) -> str:
            value = "$" if match[1] is None else self.env.get(match[1], match[0])
            self._added += len(value) - len(match[0])
            if self._added > MAX_PROGRAM_BYTES:
                raise field.too_large(f"variables expand to more than {MAX_PROGRAM_BYTES} bytes")
            return value

        return VARIABLE_USE.sub(replace, field.literal())

    def expand_each(self, words: Field) -> list[str]:
        return [self.expand(word) for word in words]


def take_container(draft: Draft, container: Field, pod: Field, supplied: Collection[str] = ()) -> None:
    refuse(container, _REFUSED)
    if container["command"].is_set:
        refuse(
            container, {"stdin": "a main command has no input; leave both out, and use `cubeweb exec -it`"}
        )
    ignore(container, f"{_IGNORED} stdin")
    draft.take("image", container["image"].required())
    draft.take("image_pull_policy", container["imagePullPolicy"])
    if container["workingDir"].text():
        draft.take("workdir", container["workingDir"])

    variables = _take_program(draft, container, supplied)
    _take_resources(draft, container["resources"], pod["resources"])
    _take_user(draft, container["securityContext"], pod["securityContext"])
    ports = container["ports"]
    draft.put("host_ports", ports, [it for port in ports if (it := read_host_port(port, host_network=False))])
    named = {port["name"].text(): port["containerPort"].integer() for port in ports if port["name"]}
    draft.put("port_names", ports, named)
    given = {kind: container[f"{kind}Probe"] for kind in Probes.model_fields}
    draft.put("probes", container, {kind: _probe(it, named, variables) for kind, it in given.items() if it})
    _take_hooks(draft, container["lifecycle"], named)


def _take_program(draft: Draft, container: Field, supplied: Collection[str]) -> _Variables:
    """A text that may use a value from elsewhere is left for the sandbox's start to expand."""
    variables, late = _Variables(), [sources.all_keys(it) for it in container["envFrom"]]
    late_names = set(supplied)

    def must_wait(text: Field) -> bool:
        used = set(VARIABLE_USE.findall(text.literal())) - {""}
        return bool(used & late_names or (container["envFrom"].is_set and used - variables.env.keys()))

    for entry in container["env"]:
        name = entry.expect_keys(("name", "value", "valueFrom"))["name"].required().text()
        if entry["valueFrom"] or name in late_names or (entry["value"] and must_wait(entry["value"])):
            late.append(sources.variable(entry))
            late_names.add(name)
        else:
            variables.env[name] = variables.expand(entry["value"]) if entry["value"] else ""
    draft.put("env", container["env"], variables.env)
    draft.list("env_from", container["envFrom"] or container["env"], late)
    waits = any(map(must_wait, [*container["command"], *container["args"]]))
    draft.put("expand_command", container, waits)
    read = Field.words if waits else variables.expand_each
    draft.take_each(container, dict.fromkeys(("command", "args"), read))
    return variables


def _take_hooks(draft: Draft, lifecycle: Field, ports: Mapping[str, int]) -> None:
    refuse(lifecycle, {"stopSignal": "give its template a stop signal"})
    lifecycle.expect_keys(("postStart", "preStop", "stopSignal"))
    hooks = {
        it: hook.model(Hook, _ports(hook, ports))
        for it in ("postStart", "preStop")
        if (hook := lifecycle[it])
    }
    draft.put("lifecycle", lifecycle, Lifecycle.model_validate(hooks))


def _take_resources(draft: Draft, own: Field, of_the_pod: Field) -> None:
    for resources in (own, of_the_pod):
        refuse(resources.expect_keys(known_fields.RESOURCES), {"claims": "ask for an extended resource"})
    for name in ("requests", "limits"):
        draft.put(name, of_the_pod[name] or own[name], quantities(own[name]) | quantities(of_the_pod[name]))


def _take_user(draft: Draft, own: Field, of_the_pod: Field) -> None:
    for context in (own, of_the_pod):
        refuse(context.expect_keys(known_fields.SECURITY_CONTEXT), {"sysctls": "set them from its command"})
        others = " ".join(sorted(context.entries().keys() & known_fields.SECURITY_CONTEXT - set(_USER_KEYS)))
        ignore(context, others, "is ignored: the virtual machine is what confines a sandbox")
    user, group = (own[key] or of_the_pod[key] for key in _USER_KEYS)
    if group and not user:
        raise group.error("needs runAsUser too")
    if user:
        draft.put("user", user, ":".join(str(it.integer(low=0)) for it in (user, group) if it))


def _probe(probe: Field, ports: Mapping[str, int], variables: _Variables) -> Probe:
    refuse(
        probe, {"grpc": "use exec, tcpSocket or httpGet", "terminationGracePeriodSeconds": "give the Pod one"}
    )
    resolved = _ports(probe, ports)
    if command := probe["exec"]["command"]:
        resolved["exec", "command"] = variables.expand_each(command)
    checked: Probe = probe.model(Probe, resolved)
    return checked


def _ports(handler: Field, ports: Mapping[str, int]) -> dict[Location, Any]:
    """The number of the port that a probe or a hook gives by name."""
    resolved: dict[Location, Any] = {}
    for action in ("httpGet", "tcpSocket"):
        refuse(handler[action], {"host": "it asks its own sandbox"})
        port = handler[action]["port"]
        if (name := port.text()) in ports:
            resolved[action, "port"] = ports[name]
        elif name[:1].isalpha():
            raise port.error(f"the container has no port named {name[:80]!r}")
    return resolved
