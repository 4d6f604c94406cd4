"""Jobs and shares on PostgreSQL, with fake nodes.

Usage: python -m benchmarks.jobs [--size 1000x5000] [--runs 3]
"""

import argparse
import statistics

from benchmarks.binding import control_plane, drain_queue, lay_out  # It sets Django up, so it comes first.

# isort: split
from django.db import connection, transaction

from apps.accounts.actors import CLUSTER
from apps.accounts.models import Project
from apps.common.errors import parse
from apps.jobs.actions import controller
from apps.jobs.models import Job, Task
from apps.kinds import writing
from apps.kinds.binding import binding_of
from apps.sandboxes.models import Sandbox
from apps.scheduling.models import Share
from benchmarks.figures import Spread, judge, timed
from cubespec.jobs import NewJob, batch_settings
from tests.support.crowd import add_sandboxes

PROJECTS, ACCEPTED = 100, 40


def accept(name, count):
    body = {"name": name, "sandbox": {"command": ["true"]}, **batch_settings(count, 20, 2)}
    return writing.create(CLUSTER, Job, binding_of(Job).requested(CLUSTER, parse(NewJob, body)))


def acceptance():
    seconds = {10: [], 100_000: []}
    for turn in range(ACCEPTED):
        for count in seconds:
            seconds[count].append(timed(accept, f"job-{count}-{turn}", count))
    small, large = map(Spread.of, seconds.values())
    print(f"A job of 10 indexes is accepted in {small}, and one of 100,000 in {large}.")
    judge("The large one's time over the small one's", large.median / small.median, at_most=1.2)
    controller.reconcile((job := Job.objects.get(name="job-100000-0")).pk)
    print(f"With 20 at once it has {Task.objects.count()} tasks, and {job.sandboxes.count()} sandboxes.")
    Job.objects.all().delete()


def rate(plane, node_count, count, projects, *, with_shares):
    Share.objects.all().delete()
    lay_out(node_count)
    if with_shares:  # Half of each project's sandboxes are within its guarantee, and the rest borrow.
        guarantee = 200 * count // len(projects)
        Share.objects.bulk_create(Share(project=it, cpu=guarantee, weight=1 + it.pk % 3) for it in projects)
    with plane.scheduler():
        drain_queue()
        with transaction.atomic():
            add_sandboxes(count, projects=[it.name for it in projects])
        with connection.cursor() as cursor:
            cursor.execute("VACUUM ANALYZE")
        seconds = timed(drain_queue)
    assert Sandbox.objects.filter(state="Starting").count() == count + 1
    return count / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", default="1000x5000", help="nodes, and sandboxes")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    size = [int(it) for it in args.size.split("x")]
    with control_plane() as plane:
        acceptance()
        projects = Project.objects.bulk_create(Project(name=f"team-{it}") for it in range(PROJECTS))
        turns = [
            [round(rate(plane, *size, projects, with_shares=it)) for it in (False, True)]
            for _ in range(args.runs)
        ]
    without, sharing = zip(*turns, strict=True)
    print(f"{PROJECTS} projects are bound {without} a second with no shares, and {sharing} with them.")
    judge(
        "The rate with shares over that without",
        statistics.median(sharing) / statistics.median(without),
        at_least=0.7,
    )


if __name__ == "__main__":
    main()
