from cubespec.kinds.base import OWN_VERSION, Kind, Object, Stage
from cubespec.kinds.columns import age_of, time_until
from cubespec.kinds.pod_writing import replica_spec
from cubespec.kinds.writing import camel_case, manifest_of, stated

_PLAIN = """
    completions parallelism completion_mode backoff_limit backoff_limit_per_index max_failed_indexes
    pod_failure_policy success_policy active_deadline_seconds ttl_seconds_after_finished suspend"""
_STATUS = """
    active ready terminating succeeded failed conditions start_time completion_time state message running
    estimated_end"""


def job_spec(job: Object) -> Object:
    sandbox = job["sandbox"]
    return (
        camel_case(job, _PLAIN.split())
        | stated(gang=job.get("gang"), variables=job.get("variables"))
        | replica_spec(sandbox, restart_policy=sandbox.get("restart_policy", "Never"))
    )


def _write(kind: Kind, item: Object) -> Object:
    spec, status = job_spec(item), camel_case(item, _STATUS.split())
    if item["completion_mode"] == "Indexed":
        status["completedIndexes"] = item["completed_indexes"]
    if item["backoff_limit_per_index"] is not None:
        status["failedIndexes"] = item["failed_indexes"]
    version = kind.api_version if "template" in spec else OWN_VERSION
    manifest = manifest_of(version, kind.manifest_kind, item, spec=spec, status=status)
    if item["cron_job"]:
        manifest["metadata"]["ownerReferences"] = [
            {"kind": "CronJob", "name": item["cron_job"], "controller": True}
        ]
    return manifest


def completions_of(job: Object) -> str:
    wanted = f"1 of {job['parallelism']}" if job["completions"] is None else job["completions"]
    return f"{job['succeeded']}/{wanted}"


KIND = Kind(
    name="job",
    collection="jobs",
    aliases="",
    columns={
        "NAME": "name",
        "STATUS": "state",
        "COMPLETIONS": completions_of,
        "RUNNING": "running",
        "FAILED": "failed",
        "AGE": age_of,
    },
    wide_columns={"LEFT": lambda it: time_until(it["estimated_end"]), "MESSAGE": "message"},
    in_project=True,
    has_labels=True,
    request="cubespec.jobs:NewJob",
    readers={"Job": "cubespec.manifests.drafts.jobs:draft_job"},
    api_version="batch/v1",
    stage=Stage.WORKLOADS,
    writer=_write,
    export_query={"variables": True},
)
