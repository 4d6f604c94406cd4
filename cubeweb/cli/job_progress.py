"""Follows a job, and shows how far it is."""

import shutil
import sys
import time
from collections.abc import Callable, Iterator

from cubespec.indexes import Indexes
from cubeweb.cli.client import LONG_POLL_SECONDS, Client, Object, path_of
from cubeweb.cli.errors import CommandError
from cubeweb.cli.text import printable, table, time_until

FINISHED = ("Complete", "Failed")
BAR_WIDTH = 24
PACE_SECONDS, LOGGED_EVERY_SECONDS = 0.3, 10
OUTAGE_SECONDS = 600


def changes_of(client: Client, job: Object, deadline: float) -> Iterator[Object]:
    """The job as it is, and after each change until the time is up. It waits out a restart of the cluster."""
    path, answered_at = path_of("jobs", job["name"]), time.monotonic()
    yield job
    while (left := deadline - time.monotonic()) > 0:
        query = {
            "project": job["project"],
            "after_version": job["version"],
            "timeout": min(left, LONG_POLL_SECONDS),
        }
        try:
            job, answered_at = client.call("GET", path, **query), time.monotonic()
        except CommandError as error:
            if (
                error.code not in ("unreachable", "unavailable", "")
                or time.monotonic() - answered_at > OUTAGE_SECONDS
            ):
                raise
            time.sleep(min(left, 1))
            continue
        yield job
        time.sleep(PACE_SECONDS)


def summary(job: Object) -> str:
    lost, total = len(Indexes(job["failed_indexes"])), job["completions"]
    parts = [f"{job['succeeded']}/{total} done" if total is not None else f"{job['succeeded']} done"]
    parts += [f"{lost} failed" if lost else f"{job['failed']} failed attempts"] if job["failed"] else []
    parts += [f"{job['running']} running"] if job["state"] == "Running" else [job["state"]]
    parts += [f"about {time_until(job['estimated_end'])} left"] if job["estimated_end"] else []
    done, ended = (
        BAR_WIDTH * it // total if total else 0 for it in (job["succeeded"], job["succeeded"] + lost)
    )
    bar = ("#" * done + "x" * (ended - done)).ljust(BAR_WIDTH, ".")
    return f"[{bar}] {', '.join(parts)}"


def follow(client: Client, job: Object, is_over: Callable[[Object], bool], deadline: float) -> Object:
    """On a terminal the bar is drawn in place. A log gets a line now and then."""
    is_terminal, shown, shown_at = sys.stderr.isatty(), "", time.monotonic()
    states = changes_of(client, job, deadline)
    for job in states:
        line = printable(f"{summary(job)}  {job['message'].partition(' preemption: ')[0]}".strip())
        if is_terminal:
            print(
                f"\r{line[: shutil.get_terminal_size().columns - 1]}\x1b[K",
                end="",
                file=sys.stderr,
                flush=True,
            )
        elif line != shown and time.monotonic() - shown_at > LOGGED_EVERY_SECONDS:
            print(shown := line, file=sys.stderr, flush=True)
            shown_at = time.monotonic()
        if is_over(job):
            break
    if is_terminal:
        print(file=sys.stderr)
    return job


def failures(client: Client, job: Object) -> str:
    found = client.call("GET", path_of("jobs", job["name"], "failures"), project=job["project"])["results"]
    rows = [(it["cause"], it["count"], it["retrying"], it["indexes"]) for it in found]
    return "Failures:\n" + table([("CAUSE", "COUNT", "RETRYING", "INDEXES"), *rows], "  ") if rows else ""
