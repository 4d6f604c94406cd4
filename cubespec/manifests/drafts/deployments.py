"""Deployments, stateful sets and autoscalers."""

from collections.abc import Collection

from cubespec.deployments import NewDeployment
from cubespec.manifests import known_fields
from cubespec.manifests.drafts.cluster import claim_size
from cubespec.manifests.drafts.derived import readers_of
from cubespec.manifests.drafts.draft import Draft, Reader, ignore, refuse
from cubespec.manifests.drafts.sandboxes import take_own_spec, take_pod
from cubespec.manifests.field import Field
from cubespec.manifests.objects import Manifest
from cubespec.quantity import parse_cpu
from cubespec.stateful_sets import NewStatefulSet

_DEPLOYMENT = readers_of(NewDeployment, "sandbox", "strategy", "max_surge", "max_unavailable")
_STATEFUL_SET = readers_of(NewStatefulSet, "sandbox", "claims", "strategy", "partition")
_BOUNDS: dict[str, Reader] = dict.fromkeys(("maxSurge", "maxUnavailable"), Field.share)
_ONLY_CPU = "an autoscaler follows CPU use, and nothing else"
_WINDOW = "stabilizationWindowSeconds"


def draft_deployment(manifest: Manifest) -> Draft:
    spec, draft = manifest.spec(known_fields.DEPLOYMENT_SPEC), Draft.named(manifest)
    draft.take_metadata(manifest.metadata)
    if manifest.kind == "ReplicationController":  # Its selector is a plain mapping.
        draft.take_each(spec, {key: read for key, read in _DEPLOYMENT.items() if key != "selector"})
        if spec["selector"].is_set:
            draft.put("selector", spec["selector"], {"matchLabels": spec["selector"].labels()})
    else:
        draft.take_each(spec, _DEPLOYMENT)
    ignore(spec, "revisionHistoryLimit", "is ignored: the last 10 revisions are kept")
    strategy = spec["strategy"].expect_keys(("type", "rollingUpdate"))
    draft.take("strategy", strategy["type"])
    draft.take_each(strategy["rollingUpdate"].expect_keys(_BOUNDS), _BOUNDS)
    draft.nest("sandbox", draft_replica(spec["template"], spec["sandbox"]))
    return draft


def draft_stateful_set(manifest: Manifest) -> Draft:
    spec, draft = manifest.spec(known_fields.STATEFUL_SET_SPEC), Draft.named(manifest)
    draft.take_metadata(manifest.metadata)
    draft.take_each(spec, _STATEFUL_SET)
    if not draft.data.get("service_name"):
        draft.data.pop("service_name", None)
    ignore(spec, "revisionHistoryLimit", "is ignored: to go back, apply the earlier manifest")
    if spec["ordinals"]["start"].integer():
        raise spec["ordinals"]["start"].error("is not supported: replicas are numbered from 0")
    for policy in spec["persistentVolumeClaimRetentionPolicy"].entries().values():
        if policy.choice(("Retain", "Delete"), "Retain") == "Delete":
            raise policy.error("is not supported: its volumes stay until they are deleted")
    strategy = spec["updateStrategy"].expect_keys(("type", "rollingUpdate"))
    rolling = strategy["rollingUpdate"].expect_keys(("partition", "maxUnavailable"))
    ignore(rolling, "maxUnavailable", "is ignored: replicas are replaced one at a time")
    draft.take("strategy", strategy["type"])
    draft.take("partition", rolling["partition"], Field.integer)
    claims = list(map(_claim, spec["volumeClaimTemplates"]))
    draft.list("claims", spec["volumeClaimTemplates"], claims)
    draft.nest(
        "sandbox", draft_replica(spec["template"], spec["sandbox"], [it.data["name"] for it in claims])
    )
    return draft


def _claim(template: Field) -> Draft:
    claim = Draft(template.expect_keys(known_fields.OBJECT))
    claim.take("name", template["metadata"]["name"].required())
    claim.take("size", claim_size(template["spec"].expect_keys(known_fields.CLAIM_SPEC)))
    return claim


def draft_replica(
    template: Field, own: Field, claims: Collection[str] = (), supplied: Collection[str] = ()
) -> Draft:
    if template and own:
        raise own.error("give only one of template and sandbox")
    replica = Draft(own or template.required())
    if own:
        replica.take_metadata(own)
        take_own_spec(replica, own, "labels", "annotations")
    else:
        template.expect_keys(known_fields.POD_TEMPLATE)["metadata"].expect_keys(known_fields.METADATA)
        take_pod(replica, template, claims, supplied)
    return replica


def draft_autoscaler(manifest: Manifest) -> Draft:
    spec, draft = manifest.spec(known_fields.AUTOSCALER_SPEC), Draft.named(manifest)
    target = spec["scaleTargetRef"].required().expect_keys(("apiVersion", "kind", "name"))
    target["kind"].choice(["Deployment", "ReplicaSet", "ReplicationController"], "Deployment")
    draft.take("deployment", target["name"].required())
    draft.take_each(spec, {"minReplicas": Field.integer, "maxReplicas": Field.integer})
    draft.take("target_utilization", spec["targetCPUUtilizationPercentage"], Field.integer)
    for index, metric in enumerate(spec["metrics"]):
        if index:
            raise metric.error(f"a second metric is not supported: {_ONLY_CPU}")
        _take_metric(draft, metric)
    behavior = spec["behavior"].expect_keys(("scaleUp", "scaleDown"))
    for name, key in (("scale_up_window", "scaleUp"), ("scale_down_window", "scaleDown")):
        rules = behavior[key].expect_keys((_WINDOW, "policies", "selectPolicy", "tolerance"))
        refuse(rules, {"policies selectPolicy tolerance": f"only {_WINDOW} can be set"})
        draft.take(name, rules[_WINDOW], Field.integer)
    return draft


def _take_metric(draft: Draft, metric: Field) -> None:
    metric.expect_keys(("type", "resource", "containerResource", "pods", "object", "external"))
    resource = metric["resource"] or metric["containerResource"]
    if resource.expect_keys(("name", "target", "container"))["name"].text() != "cpu":
        raise (resource["name"] or metric).error(f"is not supported: {_ONLY_CPU}")
    target = (
        resource["target"].required().expect_keys(("type", "averageUtilization", "averageValue", "value"))
    )
    if target["type"].choice(("Utilization", "AverageValue"), "Utilization") == "Utilization":
        draft.take("target_utilization", target["averageUtilization"].required(), Field.integer)
    else:
        draft.take("target_millicores", target["averageValue"].required(), lambda it: it.parsed(parse_cpu))
