"""The API's objects as manifests that apply again. Plain dictionaries, so that clients start quickly."""

import json
import re
from collections.abc import Callable, Iterable
from typing import Any

import yaml

from cubespec.labels import ON_EVICTION

OWN_VERSION = "cubeweb/v1"

Object = dict[str, Any]

_NOT_IN_A_SPEC = ("name", "project", "labels", "annotations")
_POD_KEYS = {
    "lifetime": "activeDeadlineSeconds",
    "grace_period": "terminationGracePeriodSeconds",
    "priority_class": "priorityClassName",
}
_SAME_IN_A_POD = "node_name node_selector affinity tolerations topology_spread_constraints scheduler_name"
_NOT_IN_A_POD = {"on_expiry", "auto_resume", "paused_retention", "queue_timeout", "public_ports"}
_PHASES = {"Succeeded": "Succeeded", "Failed": "Failed", "Pending": "Pending", "Starting": "Pending"}


def _camel(name: str) -> str:
    return re.sub(r"_(.)", lambda match: match[1].upper(), name)


def _camel_case(item: Object, names: Iterable[str]) -> Object:
    return {_camel(name): item[name] for name in names if item.get(name) is not None}


def _stated(**fields: object) -> Object:
    return {name: value for name, value in fields.items() if value}


def _manifest(version: str, kind: str, item: Object, **body: object) -> Object:
    metadata = _stated(
        name=item["name"],
        namespace=item.get("project"),
        labels=item.get("labels"),
        annotations=item.get("annotations"),
        creationTimestamp=item.get("created_at"),
    )
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **body}


def _status(item: Object, *repeated: str) -> Object:
    return {name: value for name, value in item.items() if name not in (*_NOT_IN_A_SPEC, *repeated)}


def _fits_a_pod(request: Object, annotations: Object) -> bool:
    return (
        "image" in request
        and request.get("default_requests") is False
        and not request.keys() & _NOT_IN_A_POD
        and bool(re.fullmatch(r"(0|[1-9][0-9]{0,8})(:(0|[1-9][0-9]{0,8}))?", request.get("user", "0")))
        and all(float(request.get(name, 0)).is_integer() for name in ("lifetime", "grace_period"))
        and (ON_EVICTION not in annotations or "on_eviction" in request)
    )


def _escaped(text: str) -> str:
    return re.sub(r"\$(?=[$(])", "$$", text)


def _pod_probe(probe: Object) -> Object:
    return (
        probe | {"exec": {"command": list(map(_escaped, probe["exec"]["command"]))}}
        if "exec" in probe
        else probe
    )


def _pod_spec(request: Object, restart_policy: str) -> Object:
    mounts = {f"mount-{number}": mount for number, mount in enumerate(request.get("mounts", ()), 1)}
    ids = map(int, request["user"].split(":")) if "user" in request else ()
    container = _stated(
        name="main",
        image=request["image"],
        imagePullPolicy=request.get("image_pull_policy"),
        command=list(map(_escaped, request.get("command", ()))),
        args=list(map(_escaped, request.get("args", ()))),
        workingDir=request.get("workdir"),
        env=[{"name": name, "value": _escaped(value)} for name, value in request.get("env", {}).items()],
        resources=_camel_case(request, ("requests", "limits")),
        ports=request.get("host_ports"),
        securityContext=dict(zip(("runAsUser", "runAsGroup"), ids, strict=False)),
        volumeMounts=[
            {"name": name, "mountPath": mount["path"], **_camel_case(mount, ("sub_path", "read_only"))}
            for name, mount in mounts.items()
        ],
        **{f"{kind}Probe": _pod_probe(probe) for kind, probe in request.get("probes", {}).items()},
    )
    volumes = [
        {"name": name}
        | ({"persistentVolumeClaim": {"claimName": it["volume"]}} if "volume" in it else {"emptyDir": {}})
        for name, it in mounts.items()
    ]
    renamed = {key: request[name] for name, key in _POD_KEYS.items() if name in request}
    return {
        **_stated(containers=[container], volumes=volumes, restartPolicy=restart_policy),
        **{key: int(value) if isinstance(value, float) else value for key, value in renamed.items()},
        **_camel_case(request, [*_SAME_IN_A_POD.split(), "on_eviction", "network"]),
    }


def _own_spec(request: Object) -> Object:
    spec = _camel_case(request, (name for name in request if name not in _NOT_IN_A_SPEC))
    return spec | _stated(mounts=[_camel_case(mount, mount) for mount in request.get("mounts", ())])


def _sandbox(item: Object) -> Object:
    request, status = item["request"] | {"network": item["network"] or None}, _status(item, "request")
    status["phase"] = _PHASES.get(item["state"], "Paused" if item["state"] == "Paused" else "Running")
    if _fits_a_pod(request, item["annotations"]):
        spec = _pod_spec(request, request.get("restart_policy", "Never"))
        manifest = _manifest("v1", "Pod", item, spec=spec, status=status)
    else:
        manifest = _manifest(OWN_VERSION, "Sandbox", item, spec=_own_spec(request), status=status)
    if item["owner"]:
        kind, _, name = item["owner"].partition("/")
        manifest["metadata"]["ownerReferences"] = [{"kind": kind, "name": name, "controller": True}]
    return manifest


def _deployment(item: Object) -> Object:
    request, bounds = item["sandbox"], ("max_surge", "max_unavailable")
    plain = ("selector", "min_ready_seconds", "progress_deadline_seconds", "paused")
    spec = _camel_case(item, ("replicas", *plain))
    spec["strategy"] = {"type": item["strategy"], "rollingUpdate": _camel_case(item, bounds)}
    status = _status(item, "sandbox", "strategy", *plain, *bounds)
    metadata = _camel_case(request, ("labels", "annotations"))
    if _fits_a_pod(request, request.get("annotations", {})):
        spec["template"] = {"metadata": metadata, "spec": _pod_spec(request, "Always")}
        return _manifest("apps/v1", "Deployment", item, spec=spec, status=status)
    spec["sandbox"] = metadata | _own_spec(request)
    return _manifest(OWN_VERSION, "Deployment", item, spec=spec, status=status)


def _autoscaler(item: Object) -> Object:
    if item["target_millicores"]:
        targets = [{"type": "AverageValue", "averageValue": f"{item['target_millicores']}m"}]
    elif item["target_utilization"]:
        targets = [{"type": "Utilization", "averageUtilization": item["target_utilization"]}]
    else:
        targets = []
    spec = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": item["deployment"]},
        **_camel_case(item, ("min_replicas", "max_replicas")),
        "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": it}} for it in targets],
        "behavior": {
            "scaleUp": {"stabilizationWindowSeconds": item["scale_up_window"]},
            "scaleDown": {"stabilizationWindowSeconds": item["scale_down_window"]},
        },
    }
    status = {name: item[name] for name in ("replicas", "utilization", "millicores", "message")}
    return _manifest("autoscaling/v2", "HorizontalPodAutoscaler", item, spec=spec, status=status)


def _node(item: Object) -> Object:
    spec = {
        "taints": [_stated(key=it["key"], value=it["value"], effect=it["effect"]) for it in item["taints"]],
        "unschedulable": item["cordoned"],
        "allocatableCap": item["allocatable_cap"],
    }
    return _manifest("v1", "Node", item, spec=spec, status=_status(item, "taints", "allocatable_cap"))


def _volume(item: Object) -> Object:
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": item["size"]}}}
    status = _status(item, "size") | {"phase": item["state"]}
    return _manifest("v1", "PersistentVolumeClaim", item, spec=spec, status=status)


def _budget(item: Object) -> Object:
    fields = ("selector", "min_available", "max_unavailable")
    spec, status = _camel_case(item, fields), _status(item, *fields)
    return _manifest("policy/v1", "PodDisruptionBudget", item, spec=spec, status=status)


def _priority_class(item: Object) -> Object:
    fields = _camel_case(item, _status(item, "created_at"))
    return _manifest("scheduling.k8s.io/v1", "PriorityClass", item, **fields)


def _template(item: Object) -> Object:
    spec = _camel_case(item, ("description", "accelerator", "requests", "limits")) | _stated(
        shared=not item["project"]
    )
    status = {name: item[name] for name in ("state", "current", "versions", "snapshots")}
    spec |= _camel_case(item["recipe"], item["recipe"])
    return _manifest(OWN_VERSION, "Template", item, spec=spec, status=status)


def _profile(item: Object) -> Object:
    return _manifest(OWN_VERSION, "SchedulerProfile", item, spec=item["spec"], status=_status(item, "spec"))


_BY_COLLECTION: dict[str, Callable[[Object], Object]] = {
    "sandboxes": _sandbox,
    "deployments": _deployment,
    "autoscalers": _autoscaler,
    "nodes": _node,
    "volumes": _volume,
    "disruption-budgets": _budget,
    "priority-classes": _priority_class,
    "templates": _template,
    "profiles": _profile,
    "projects": lambda item: _manifest("v1", "Namespace", item),
}


def as_manifest(collection: str, item: Object) -> Object:
    """An object that no manifest can make, such as an event, stays as it is."""
    return _BY_COLLECTION[collection](item) if collection in _BY_COLLECTION else item


def without_status(collection: str, item: Object) -> Object:
    """For people to edit, and apply again."""
    manifest = as_manifest(collection, item)
    del manifest["status"]
    manifest["metadata"].pop("creationTimestamp", None)
    return dict(json.loads(json.dumps(manifest)))


def request_as_manifest(request: Object) -> Object:
    """Of a sandbox that has a name, and is not made yet."""
    return _manifest(OWN_VERSION, "Sandbox", request, spec=_own_spec(request))


class _Dumper(yaml.SafeDumper):
    """Quotes each text that any version of YAML would read as something else."""

    def ignore_aliases(self, data: object) -> bool:
        return True


_Dumper.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile(r"^[yYnN]$"), None)
_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^([-+]?[.0-9]+([eE][-+]?[0-9]+)?|0o[0-7]+)$"), None
)


def as_yaml(document: Object) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=120)
