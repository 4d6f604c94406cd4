"""A sandbox's request as the `spec` of a Pod, or of our own kind."""

import re
from collections.abc import Collection

from cubespec.kinds import source_writing
from cubespec.kinds.base import Object
from cubespec.kinds.writing import IN_METADATA, camel_case, stated
from cubespec.labels import ANNOTATED, ON_EVICTION, PRIVATE_NETWORK

_POD_KEYS = {
    "lifetime": "activeDeadlineSeconds",
    "grace_period": "terminationGracePeriodSeconds",
    "priority_class": "priorityClassName",
}
_SAME_IN_A_POD = "node_name node_selector affinity tolerations topology_spread_constraints scheduler_name"
_NOT_IN_A_POD = {"on_expiry", "auto_resume", "paused_retention", "queue_timeout", "public_ports"}


def fits_a_pod(request: Object, annotations: Object) -> bool:
    return (
        "image" in request
        and request.get("default_requests") is False
        and not request.keys() & _NOT_IN_A_POD
        and bool(re.fullmatch(r"(0|[1-9][0-9]{0,8})(:(0|[1-9][0-9]{0,8}))?", request.get("user", "0")))
        and all(float(request.get(name, 0)).is_integer() for name in ("lifetime", "grace_period"))
        and (ON_EVICTION not in annotations or "on_eviction" in request)
        and (PRIVATE_NETWORK not in annotations or "private_network" in request)
        and all(key not in annotations or name in request for name, key in ANNOTATED.items())
    )


def _escaped(text: str) -> str:
    return re.sub(r"\$(?=[$(])", "$$", text)


def _pod_probe(probe: Object) -> Object:
    return (
        probe | {"exec": {"command": list(map(_escaped, probe["exec"]["command"]))}}
        if "exec" in probe
        else probe
    )


def pod_spec(request: Object, restart_policy: str, claims: Collection[str] = ()) -> Object:
    mounts = {f"mount-{number}": mount for number, mount in enumerate(request.get("mounts", ()), 1)}
    ids = map(int, request["user"].split(":")) if "user" in request else ()
    escaped = str if request.get("expand_command") else _escaped
    late, plain = request.get("env_from", []), request.get("env", {})
    file_volumes, file_mounts = source_writing.volumes(request.get("files_from", []))
    named_ports = [{"name": name, "containerPort": it} for name, it in request.get("port_names", {}).items()]
    container = stated(
        name="main",
        image=request["image"],
        imagePullPolicy=request.get("image_pull_policy"),
        command=list(map(escaped, request.get("command", ()))),
        args=list(map(escaped, request.get("args", ()))),
        workingDir=request.get("workdir"),
        env=[{"name": name, "value": _escaped(value)} for name, value in plain.items()]
        + source_writing.env(late),
        envFrom=source_writing.env_from(late),
        lifecycle=request.get("lifecycle"),
        resources=camel_case(request, ("requests", "limits")),
        ports=request.get("host_ports", []) + named_ports,
        securityContext=dict(zip(("runAsUser", "runAsGroup"), ids, strict=False)),
        volumeMounts=[
            {
                "name": mount["volume"] if mount.get("volume") in claims else name,
                "mountPath": mount["path"],
                **camel_case(mount, ("sub_path", "read_only")),
            }
            for name, mount in mounts.items()
        ]
        + file_mounts,
        **{f"{kind}Probe": _pod_probe(probe) for kind, probe in request.get("probes", {}).items()},
    )
    volumes = [
        {"name": name}
        | ({"persistentVolumeClaim": {"claimName": it["volume"]}} if "volume" in it else {"emptyDir": {}})
        for name, it in mounts.items()
        if it.get("volume") not in claims
    ]
    renamed = {key: request[name] for name, key in _POD_KEYS.items() if name in request}
    return {
        **stated(containers=[container], volumes=volumes + file_volumes, restartPolicy=restart_policy),
        **{key: int(value) if isinstance(value, float) else value for key, value in renamed.items()},
        **camel_case(
            request, [*_SAME_IN_A_POD.split(), "on_eviction", "network", "private_network", *ANNOTATED]
        ),
    }


def own_spec(request: Object) -> Object:
    spec = camel_case(request, (name for name in request if name not in IN_METADATA))
    return spec | stated(mounts=[camel_case(mount, mount) for mount in request.get("mounts", ())])


def replica_spec(request: Object, claims: Collection[str] = (), restart_policy: str = "Always") -> Object:
    """The part of its owner's `spec` that describes a replica: a Pod's `template`, or our own `sandbox`."""
    metadata = camel_case(request, ("labels", "annotations"))
    if fits_a_pod(request, request.get("annotations", {})):
        return {"template": {"metadata": metadata, "spec": pod_spec(request, restart_policy, claims)}}
    return {"sandbox": metadata | own_spec(request)}
