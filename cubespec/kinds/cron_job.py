from cubespec.kinds.base import OWN_VERSION, Kind, Object, Stage
from cubespec.kinds.columns import age, age_of, time_until
from cubespec.kinds.job import job_spec
from cubespec.kinds.writing import camel_case, manifest_of

_PLAIN = """
    schedule time_zone concurrency_policy starting_deadline_seconds suspend successful_jobs_history_limit
    failed_jobs_history_limit"""


def _write(kind: Kind, item: Object) -> Object:
    template = {"metadata": camel_case(item["job"], ("labels", "annotations")), "spec": job_spec(item["job"])}
    spec = camel_case(item, _PLAIN.split()) | {"jobTemplate": template}
    status = camel_case(item, ("last_schedule_time", "last_successful_time", "next_schedule_time", "message"))
    status["active"] = [{"kind": "Job", "name": it, "namespace": item["project"]} for it in item["active"]]
    version = kind.api_version if "template" in template["spec"] else OWN_VERSION
    return manifest_of(version, kind.manifest_kind, item, spec=spec, status=status)


KIND = Kind(
    name="cronjob",
    collection="cron-jobs",
    aliases="cj cronjobs",
    columns={
        "NAME": "name",
        "SCHEDULE": "schedule",
        "TIMEZONE": "time_zone",
        "SUSPEND": "suspend",
        "ACTIVE": lambda it: len(it["active"]),
        "LAST-SCHEDULE": lambda it: age(it["last_schedule_time"]),
        "AGE": age_of,
    },
    wide_columns={"NEXT": lambda it: time_until(it["next_schedule_time"]), "MESSAGE": "message"},
    in_project=True,
    has_labels=True,
    request="cubespec.jobs:NewCronJob",
    readers={"CronJob": "cubespec.manifests.drafts.jobs:draft_cron_job"},
    api_version="batch/v1",
    stage=Stage.WORKLOADS,
    writer=_write,
)
