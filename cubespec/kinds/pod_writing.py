"""A sandbox's request as the `spec` of a Pod, or of our own kind."""

import re

from cubespec.kinds.base import Object
from cubespec.kinds.writing import IN_METADATA, camel_case, stated
from cubespec.labels import ON_EVICTION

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
    )


def _escaped(text: str) -> str:
    return re.sub(r"\$(?=[$(])", "$$", text)


def _pod_probe(probe: Object) -> Object:
    return (
        probe | {"exec": {"command": list(map(_escaped, probe["exec"]["command"]))}}
        if "exec" in probe
        else probe
    )


def pod_spec(request: Object, restart_policy: str) -> Object:
    mounts = {f"mount-{number}": mount for number, mount in enumerate(request.get("mounts", ()), 1)}
    ids = map(int, request["user"].split(":")) if "user" in request else ()
    container = stated(
        name="main",
        image=request["image"],
        imagePullPolicy=request.get("image_pull_policy"),
        command=list(map(_escaped, request.get("command", ()))),
        args=list(map(_escaped, request.get("args", ()))),
        workingDir=request.get("workdir"),
        env=[{"name": name, "value": _escaped(value)} for name, value in request.get("env", {}).items()],
        resources=camel_case(request, ("requests", "limits")),
        ports=request.get("host_ports"),
        securityContext=dict(zip(("runAsUser", "runAsGroup"), ids, strict=False)),
        volumeMounts=[
            {"name": name, "mountPath": mount["path"], **camel_case(mount, ("sub_path", "read_only"))}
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
        **stated(containers=[container], volumes=volumes, restartPolicy=restart_policy),
        **{key: int(value) if isinstance(value, float) else value for key, value in renamed.items()},
        **camel_case(request, [*_SAME_IN_A_POD.split(), "on_eviction", "network"]),
    }


def own_spec(request: Object) -> Object:
    spec = camel_case(request, (name for name in request if name not in IN_METADATA))
    return spec | stated(mounts=[camel_case(mount, mount) for mount in request.get("mounts", ())])
