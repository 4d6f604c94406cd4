from cubespec.kinds.base import Kind, Object, Stage
from cubespec.kinds.columns import age_of, pairs
from cubespec.kinds.writing import as_declared, stated, status_of


def ports_text(ports: list[Object]) -> str:
    return ",".join(f"{it['port']}/{it.get('protocol', 'TCP')}" for it in ports)


def _write(kind: Kind, item: Object) -> Object:
    spec = stated(
        type="ClusterIP",
        clusterIP=item["address"] or "None",
        selector=item["selector"],
        ports=item["ports"],
        sessionAffinity=item["session_affinity"] and "ClientIP",
        publishNotReadyAddresses=item["publish_not_ready"],
    )
    return as_declared(kind, item, spec=spec, status=status_of(item, *kind.settings))


KIND = Kind(
    name="service",
    collection="services",
    aliases="svc",
    columns={
        "NAME": "name",
        "CLUSTER-IP": lambda it: it["address"] or "None",
        "PORT(S)": lambda it: ports_text(it["ports"]),
        "AGE": age_of,
    },
    wide_columns={"SELECTOR": lambda it: pairs(it["selector"])},
    in_project=True,
    has_labels=True,
    request="cubespec.services:NewService",
    readers={"Service": "cubespec.manifests.drafts.services:draft_service"},
    api_version="v1",
    stage=Stage.WORKLOADS,
    writer=_write,
)
