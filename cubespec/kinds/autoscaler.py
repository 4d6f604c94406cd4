from cubespec.kinds.base import Kind, Object, Stage
from cubespec.kinds.columns import age_of
from cubespec.kinds.writing import as_declared, camel_case


def _load_and_target(autoscaler: Object) -> str:
    if target := autoscaler["target_millicores"]:
        load, unit = autoscaler["millicores"], "m"
    else:
        load, target, unit = autoscaler["utilization"], autoscaler["target_utilization"] or 80, "%"
    return f"cpu: {'<unknown>' if load is None else f'{load}{unit}'}/{target}{unit}"


def _write(kind: Kind, item: Object) -> Object:
    if item["target_millicores"]:
        targets = [{"type": "AverageValue", "averageValue": f"{item['target_millicores']}m"}]
    elif item["target_utilization"]:
        targets = [{"type": "Utilization", "averageUtilization": item["target_utilization"]}]
    else:
        targets = []
    spec = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": item["deployment"]},
        **camel_case(item, ("min_replicas", "max_replicas")),
        "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": it}} for it in targets],
        "behavior": {
            "scaleUp": {"stabilizationWindowSeconds": item["scale_up_window"]},
            "scaleDown": {"stabilizationWindowSeconds": item["scale_down_window"]},
        },
    }
    status = {name: item[name] for name in ("replicas", "utilization", "millicores", "message")}
    return as_declared(kind, item, spec=spec, status=status)


KIND = Kind(
    name="horizontalpodautoscaler",
    collection="autoscalers",
    aliases="hpa autoscaler horizontalpodautoscalers",
    columns={
        "NAME": "name",
        "REFERENCE": lambda it: f"Deployment/{it['deployment']}",
        "TARGETS": _load_and_target,
        "MINPODS": "min_replicas",
        "MAXPODS": "max_replicas",
        "REPLICAS": "replicas",
        "AGE": age_of,
    },
    wide_columns={"MESSAGE": "message"},
    in_project=True,
    request="cubespec.deployments:NewAutoscaler",
    readers={"HorizontalPodAutoscaler": "cubespec.manifests.drafts:draft_autoscaler"},
    api_version="autoscaling/v2",
    stage=Stage.SCALING,
    writer=_write,
)
