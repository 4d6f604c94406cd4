"""Jobs and cron jobs."""

from cubespec.jobs import INDEX_VARIABLE, JobTemplate, NewCronJob
from cubespec.labels import ANNOTATED, GANG
from cubespec.manifests import known_fields
from cubespec.manifests.drafts.deployments import draft_replica
from cubespec.manifests.drafts.derived import readers_of
from cubespec.manifests.drafts.draft import Draft, ignore
from cubespec.manifests.field import Field
from cubespec.manifests.objects import Manifest

_JOB = readers_of(JobTemplate, "sandbox", "variables")
_CRON_JOB = readers_of(NewCronJob, "job")
_OWN_CONTROLLER = "kubernetes.io/job-controller"


def draft_job(manifest: Manifest) -> Draft:
    draft = Draft.named(manifest)
    _take_job(draft, manifest.metadata, manifest.spec(known_fields.JOB_SPEC))
    return draft


def draft_cron_job(manifest: Manifest) -> Draft:
    spec, draft = manifest.spec(known_fields.CRON_JOB_SPEC), Draft.named(manifest)
    draft.take_metadata(manifest.metadata)
    draft.take_each(spec, _CRON_JOB)
    template = spec["jobTemplate"].required().expect_keys(known_fields.POD_TEMPLATE)
    job = Draft(template["spec"].required().expect_keys(known_fields.JOB_SPEC))
    _take_job(job, template["metadata"].expect_keys(known_fields.METADATA), template["spec"])
    draft.nest("job", job)
    return draft


def _take_job(draft: Draft, metadata: Field, spec: Field) -> None:
    draft.take_metadata(metadata)
    draft.take_each(spec, _JOB)
    draft.take("variables", spec["variables"], lambda rows: [it.texts() for it in rows])
    if spec["managedBy"].text(_OWN_CONTROLLER) != _OWN_CONTROLLER:
        raise spec["managedBy"].error("is not supported: CubeWeb runs every job itself")
    if spec["podReplacementPolicy"].choice(("Failed", "TerminatingOrFailed"), "Failed") != "Failed":
        ignore(spec, "podReplacementPolicy", "is ignored: a task is replaced once it has stopped")
    if spec["manualSelector"] and spec["manualSelector"].boolean():
        ignore(spec, "manualSelector", "is ignored: a job owns only the tasks that it makes")
    supplied = {INDEX_VARIABLE, *(name for row in draft.data.get("variables", ()) for name in row)}
    task = draft_replica(spec["template"], spec["sandbox"], supplied=supplied)
    # These two mean the same on the job as on its tasks.
    gang = metadata["annotations"][GANG] or spec["template"]["metadata"]["annotations"][GANG]
    draft.take("gang", gang, lambda it: it.choice(("true", "false"), "false") == "true")
    if "outputs" not in task.data:
        task.take("outputs", metadata["annotations"][ANNOTATED["outputs"]])
    draft.nest("sandbox", task)
