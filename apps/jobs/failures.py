"""A job's failures, grouped by cause."""

from django.db.models import Count, Q
from pydantic import BaseModel, Field

from apps.jobs.models import Job, Task
from cubespec.indexes import Indexes

MOST_CAUSES, MOST_INDEXES = 20, 100


class Failures(BaseModel):
    cause: str = Field(description="Of the last attempt of each.", examples=["Exit code 3", "OOMKilled"])
    count: int
    retrying: int = Field(description="How many of them get another attempt.")
    indexes: str = Field(description="The first 100.", examples=["3,7-9"])
    sandbox: str | None = Field(description="The id of one such attempt, for its log.")


def failures_of(job: Job) -> list[Failures]:
    """The commonest first."""
    failed, found = job.tasks.exclude(cause=""), []
    retrying = Count("pk", filter=Q(state__in=(Task.State.WAITING, Task.State.ACTIVE)))
    causes = failed.values_list("cause").annotate(count=Count("pk"), retrying=retrying)
    for cause, count, again in causes.order_by("-count", "cause")[:MOST_CAUSES]:
        first = dict(failed.filter(cause=cause).values_list("index", "last_ended")[:MOST_INDEXES])
        example = next(filter(None, first.values()), None)
        indexes = str(Indexes().plus(first))
        found.append(Failures(cause=cause, count=count, retrying=again, indexes=indexes, sandbox=example))
    return found
