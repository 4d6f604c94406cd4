"""What callers may ask of jobs and cron jobs. The policies are Kubernetes' own, in its spelling."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, StrictInt, field_validator, model_validator

from cubespec.fields import Annotations, Env, Input, Line
from cubespec.indexes import Indexes
from cubespec.labels import JOB_INDEX, JOB_NAME, MAX_LABELS, OLD_JOB_NAME
from cubespec.messages import Digest
from cubespec.placement import FrozenMap
from cubespec.placement.base import Labels, Name, Spec
from cubespec.requests import LabelChange, NewSandbox
from cubespec.schedules import valid_schedule, valid_zone

MAX_COMPLETIONS, MAX_PARALLELISM, MAX_GANG = 1_000_000, 100_000, 256
MAX_VARIABLE_BYTES, MAX_VARIABLE_ROWS, MAX_VARIABLE_NAMES = 32 << 20, 200_000, 256
DEFAULT_BACKOFF_LIMIT, NO_LIMIT = 6, 2**31 - 1
INDEX_VARIABLE = "JOB_COMPLETION_INDEX"
DISRUPTION = "DisruptionTarget"
TASK_LABELS = (JOB_NAME, OLD_JOB_NAME, JOB_INDEX)

Count = Annotated[StrictInt, Field(ge=0, le=NO_LIMIT)]
Parallelism = Annotated[StrictInt, Field(ge=0, le=MAX_PARALLELISM)]
Deadline = Annotated[StrictInt, Field(ge=1, le=NO_LIMIT)]
ExitCode = Annotated[StrictInt, Field(ge=0, le=255)]


class ExitCodes(Spec):
    container_name: Annotated[str, Field(max_length=63)] | None = None
    operator: Literal["In", "NotIn"]
    values: Annotated[list[ExitCode], Field(min_length=1, max_length=255)]

    @model_validator(mode="after")
    def _is_a_failure(self) -> Self:
        if self.operator == "In" and 0 in self.values:
            raise ValueError("0 is not a failure")
        return self


class ConditionPattern(Spec):
    type: Annotated[str, Field(min_length=1, max_length=316)]
    status: Literal["True", "False", "Unknown"] = "True"


class FailureRule(Spec):
    action: Literal["FailJob", "FailIndex", "Ignore", "Count"]
    on_exit_codes: ExitCodes | None = None
    on_pod_conditions: Annotated[list[ConditionPattern], Field(max_length=20)] = []

    @model_validator(mode="after")
    def _one_test(self) -> Self:
        if bool(self.on_exit_codes) == bool(self.on_pod_conditions):
            raise ValueError("give one of onExitCodes and onPodConditions")
        return self


class FailurePolicy(Spec):
    rules: Annotated[list[FailureRule], Field(max_length=20)] = []


class SuccessRule(Spec):
    succeeded_indexes: Annotated[str, Field(min_length=1, max_length=65_536)] | None = None
    succeeded_count: Annotated[StrictInt, Field(ge=1, le=MAX_COMPLETIONS)] | None = None

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if not (self.succeeded_indexes or self.succeeded_count):
            raise ValueError("give succeededIndexes, succeededCount or both")
        if self.succeeded_indexes and (self.succeeded_count or 0) > len(Indexes(self.succeeded_indexes)):
            raise ValueError("succeededCount is above the number of succeededIndexes")
        return self


class SuccessPolicy(Spec):
    rules: Annotated[list[SuccessRule], Field(min_length=1, max_length=20)]


class JobTemplate(Input):
    labels: Labels = Field(default_factory=FrozenMap)
    annotations: Annotations = Field(default_factory=dict)
    sandbox: NewSandbox = Field(description="What each task is made from.")
    completions: Annotated[StrictInt, Field(ge=0, le=MAX_COMPLETIONS)] | None = Field(
        default=None,
        description="How many tasks must succeed. With only `parallelism`, one success ends the job.",
    )
    parallelism: Parallelism | None = Field(default=None, description="How many run at once. By default, 1.")
    completion_mode: Literal["NonIndexed", "Indexed"] = "NonIndexed"
    backoff_limit: Count | None = Field(
        default=None, description="One failure more fails the job. 6, unless there is a limit for each index."
    )
    backoff_limit_per_index: Count | None = Field(
        default=None, description="The retries of each index. Past them it fails, and the others go on."
    )
    max_failed_indexes: Count | None = None
    pod_failure_policy: FailurePolicy | None = None
    success_policy: SuccessPolicy | None = None
    active_deadline_seconds: Deadline | None = Field(default=None, description="From its start or resume.")
    ttl_seconds_after_finished: Count | None = Field(default=None, description="Then it is deleted.")
    suspend: bool | None = Field(default=None, description="Its tasks are paused. By default, as it is.")
    gang: bool = Field(default=False, description="Its parallel tasks run all together, or not at all.")
    variables: list[Env] = Field(
        default_factory=list,
        max_length=MAX_VARIABLE_ROWS,
        fail_fast=True,
        description="For each index, its own variables.",
    )

    @field_validator("sandbox")
    @classmethod
    def _suits_a_task(cls, sandbox: NewSandbox) -> NewSandbox:
        if own := sandbox.stored().keys() & {"name", "project", "queue_timeout", "on_expiry"}:
            raise ValueError(f"a task cannot be given {min(own)}")
        if sandbox.restart_policy == "Always":
            raise ValueError("a task must be able to end: give the restart policy Never or OnFailure")
        if len({*sandbox.labels, *TASK_LABELS}) > MAX_LABELS:
            raise ValueError(f"its labels must leave room for {', '.join(TASK_LABELS)}")
        return sandbox

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        rules = self.pod_failure_policy.rules if self.pod_failure_policy else []
        is_indexed, completions = self.completion_mode == "Indexed", self.resolved()["completions"]
        for name in ("backoff_limit_per_index", "success_policy", "variables"):
            if getattr(self, name) not in (None, []) and not is_indexed:
                raise ValueError(f"give {name} only with the completion_mode Indexed")
        if is_indexed and completions is None:
            raise ValueError("the completion_mode Indexed needs completions")
        if self.variables and len(self.variables) != completions:
            raise ValueError(f"give variables for each of the {completions} indexes")
        if self.backoff_limit_per_index is None and self.max_failed_indexes is not None:
            raise ValueError("give max_failed_indexes only with backoff_limit_per_index")
        if self.backoff_limit_per_index is None and any(it.action == "FailIndex" for it in rules):
            raise ValueError("the action FailIndex needs backoff_limit_per_index")
        if self.pod_failure_policy and self.sandbox.restart_policy != "Never":
            raise ValueError("give pod_failure_policy only with the restart policy Never")
        for rule in self.success_policy.rules if self.success_policy else ():
            if (
                max(Indexes(rule.succeeded_indexes or "").highest + 1, rule.succeeded_count or 0)
                > completions
            ):
                raise ValueError(f"its success_policy asks for more than the {completions} completions")
        if self.gang and (self.parallelism or 1) > MAX_GANG:
            raise ValueError(f"a gang has a parallelism of at most {MAX_GANG}")
        return self

    def resolved(self) -> dict[str, Any]:
        """The fields whose defaults depend on others."""
        is_single = self.completions is None and self.parallelism is None
        limit = DEFAULT_BACKOFF_LIMIT if self.backoff_limit_per_index is None else NO_LIMIT
        return {
            "completions": 1 if is_single else self.completions,
            "parallelism": 1 if self.parallelism is None else self.parallelism,
            "backoff_limit": limit if self.backoff_limit is None else self.backoff_limit,
        }

    def stored(self) -> dict[str, Any]:
        """What differs from the defaults, as JSON that validates again."""
        return self.model_dump(mode="json", exclude_defaults=True) | {"sandbox": self.sandbox.stored()}


class NewJob(JobTemplate):
    name: Annotated[Name, Field(max_length=63)]
    project: Line | None = Field(default=None, description="By default, the token's.")
    variables_upload: Digest | None = Field(
        default=None, description="In place of `variables`: an upload that holds them as JSON Lines."
    )


def batch_settings(count: int, parallel: int | None, retries: int) -> dict[str, Any]:
    """Those of a job whose indexes fail each by itself. What the cluster does to a task costs it no retry."""
    return {
        "completion_mode": "Indexed",
        "completions": count,
        "parallelism": min(count, MAX_PARALLELISM) if parallel is None else parallel,
        "backoff_limit_per_index": retries,
        "pod_failure_policy": {"rules": [{"action": "Ignore", "onPodConditions": [{"type": DISRUPTION}]}]},
    }


class JobChange(LabelChange):
    suspend: bool | None = None
    parallelism: Parallelism | None = None


class NewCronJob(Input):
    name: Annotated[Name, Field(max_length=52)]
    project: Line | None = Field(default=None, description="By default, the token's.")
    labels: Labels = Field(default_factory=FrozenMap)
    annotations: Annotations = Field(default_factory=dict)
    schedule: Annotated[str, Field(max_length=200), AfterValidator(valid_schedule)] = Field(
        examples=["30 2 * * 1-5", "@hourly"]
    )
    time_zone: Annotated[str, Field(max_length=64), AfterValidator(valid_zone)] = "UTC"
    concurrency_policy: Literal["Allow", "Forbid", "Replace"] = Field(
        default="Allow", description="If its last job is still running."
    )
    starting_deadline_seconds: Count | None = Field(
        default=None, description="A run that is later than this is left out."
    )
    suspend: bool | None = Field(default=None, description="It makes no new jobs. By default, as it is.")
    successful_jobs_history_limit: Count = 3
    failed_jobs_history_limit: Count = 1
    job: JobTemplate


class CronJobChange(LabelChange):
    suspend: bool | None = None
