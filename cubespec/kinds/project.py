from cubespec.kinds.base import Kind, Stage
from cubespec.kinds.columns import age_of
from cubespec.kinds.writing import as_declared

KIND = Kind(
    name="project",
    collection="projects",
    aliases="ns namespace namespaces",
    columns={"NAME": "name", "AGE": age_of},
    request="cubespec.requests:NewProject",
    readers={"Namespace": "cubespec.manifests.drafts:draft_project"},
    api_version="v1",
    stage=Stage.CLUSTER,
    writer=as_declared,
)
