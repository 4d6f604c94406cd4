import argparse
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from cubespec.reasons import Reason
from cubeweb.cli.arguments import add_project, number_between
from cubeweb.cli.client import JUST_CREATED_SECONDS, Client, Object, path_of, sandbox_path
from cubeweb.cli.errors import CommandError, may_be_gone
from cubeweb.cli.job_progress import FINISHED
from cubeweb.cli.kinds import JOB, TEMPLATE, find_kind
from cubeweb.cli.text import printable

NEVER_DROPPED = 4 << 20  # A log that is shorter still has its beginning.
LONGEST_LINE = 64 << 10
MOST_FOLLOWED, POLL_SECONDS = 50, 2

_output = threading.Lock()


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sandbox", nargs="?", metavar="SANDBOX|job/NAME|template/NAME[:VERSION]")
    parser.add_argument("-l", "--selector", help="all sandboxes with these labels")
    parser.add_argument(
        "--index", type=number_between(0, 999_999), help="of a job: that index's last attempt"
    )
    parser.add_argument(
        "--prefix",
        action=argparse.BooleanOptionalAction,
        help="name each line's sandbox (default: if several)",
    )
    parser.add_argument("-f", "--follow", action="store_true", help="keep printing until the sandbox ends")
    parser.add_argument("--tail", type=int, default=-1, metavar="LINES", help="only the last lines")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--console", action="store_true", help="the VM's serial console")
    source.add_argument("-p", "--previous", action="store_true", help="the run before its last restart")
    add_project(parser)


def run(args: argparse.Namespace) -> int:
    if (args.sandbox is None) == (args.selector is None):
        raise CommandError("Name one sandbox, job or template, or give -l.")
    client = Client(args.project)
    word, _, name = (args.sandbox or "").rpartition("/")
    kind = find_kind(word) if word else None
    if kind is TEMPLATE:
        name, _, number = name.partition(":")
        if not (versions := client.call("GET", path_of("templates", name))["versions"]):
            raise CommandError(f"Template {name} has not been built yet.")
        print_build_log(client, name, number or versions[-1]["number"], follow=args.follow)
    elif kind is JOB and args.index is None:
        return _of_job(client, client.call("GET", path_of("jobs", name)), args)
    elif args.selector is not None:
        if not (found := client.list("sandboxes/", selector=args.selector, project=client.own_project())):
            raise CommandError("No sandbox matches.")
        return _of_several(client, lambda: (found, True), args, prefix=len(found) > 1)
    else:
        reference = _last_attempt(client, name, args.index) if kind is JOB else args.sandbox
        _of_one(client, client.call("GET", sandbox_path(reference)), args, prefix=bool(args.prefix))
    return 0


def _last_attempt(client: Client, job: str, index: int) -> str:
    tasks = client.list(path_of("jobs", job, "tasks"), index=index)
    if not (tasks and (sandbox := tasks[0]["sandbox"] or tasks[0]["last_ended"])):
        raise CommandError(f"Index {index} of job {job} has had no attempt.")
    return str(sandbox)


def _of_job(client: Client, job: Object, args: argparse.Namespace) -> int:
    def attempts() -> tuple[list[Object], bool]:
        is_over = not args.follow or client.call("GET", path_of("jobs", job["name"]))["state"] in FINISHED
        found = client.list("sandboxes/", project=job["project"], owner=f"Job/{job['name']}")
        return [it for it in found if it["started_at"]], is_over

    return _of_several(client, attempts, args, prefix=job["completions"] != 1)


def _of_several(
    client: Client, find: Callable[[], tuple[list[Object], bool]], args: argparse.Namespace, *, prefix: bool
) -> int:
    """`find` also says whether no more will come. A log that cannot be read is named, and the others are."""
    threads: dict[str, threading.Thread] = {}
    failures, turns, is_over = list[BaseException](), threading.Semaphore(MOST_FOLLOWED), False

    def show(sandbox: Object) -> None:
        try:
            with may_be_gone():
                _of_one(client, sandbox, args, prefix=prefix if args.prefix is None else args.prefix)
        except (CommandError, BrokenPipeError) as error:
            failures.append(error)
            if isinstance(error, CommandError):
                print(printable(f"{sandbox['name']}: {error}"), file=sys.stderr)
        finally:
            turns.release()

    while not is_over:
        found, is_over = find()
        for sandbox in (it for it in found if it["id"] not in threads and (it["started_at"] or args.follow)):
            turns.acquire()
            thread = threads[sandbox["id"]] = threading.Thread(target=show, args=[sandbox], daemon=True)
            thread.start()
            if not args.follow or sandbox["ended_at"]:
                thread.join()
            if broken := next((it for it in failures if isinstance(it, BrokenPipeError)), None):
                raise broken
        time.sleep(0 if is_over else POLL_SECONDS)
    for thread in threads.values():
        thread.join()
    return int(bool(failures))


def _of_one(client: Client, sandbox: Object, args: argparse.Namespace, *, prefix: bool) -> None:
    """One that is followed is also followed through its evictions."""
    has_stored_log = sandbox["saved_bytes"] is not None and not args.console
    if not has_stored_log and (args.follow or sandbox["reason"] != Reason.UNSCHEDULABLE):
        sandbox = client.started(sandbox, None if args.follow else JUST_CREATED_SECONDS)
    _write(_chunks(client, sandbox, args), f"[{sandbox['name']}] " if prefix else "")


def _chunks(client: Client, sandbox: Object, args: argparse.Namespace) -> Iterator[bytes]:
    source = "console" if args.console else "previous" if args.previous else "main"
    path, tail, read = path_of("sandboxes", sandbox["id"], "logs"), args.tail if args.tail >= 0 else None, 0
    while True:
        repeated, read = (read if tail is None else 0), 0
        with client.stream("GET", path, source=source, follow=args.follow, tail=tail) as response:
            for chunk in response.iter_bytes():
                yield chunk[max(0, repeated - read) :]
                read += len(chunk)
        if not (args.follow and source == "main" and (sandbox := _after_eviction(client, sandbox))):
            return
        tail = None if tail is None and read < NEVER_DROPPED else 0


def _after_eviction(client: Client, sandbox: Object) -> Object:
    """The sandbox once it has a place again. Empty if its log ended for another reason."""
    with may_be_gone():
        now = client.call("GET", path_of("sandboxes", sandbox["id"]))
        is_away = now["state"] == "Pausing" or (now["state"] == "Pending" and now["saved_bytes"] is not None)
        has_resumed = now["generation"] > sandbox["generation"] and now["restarts"] == sandbox["restarts"]
        if is_away or has_resumed:
            now = client.started(now)
            return now if now["generation"] > sandbox["generation"] else {}
    return {}


def _write(chunks: Iterable[bytes], prefix: str) -> None:
    def write(data: bytes) -> None:
        with _output:
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()

    start, unfinished = prefix.encode(), b""
    for chunk in chunks:
        if not start:
            write(chunk)
            continue
        *lines, unfinished = (unfinished + chunk).split(b"\n")
        if len(unfinished) > LONGEST_LINE:
            lines, unfinished = [*lines, unfinished], b""
        write(b"".join(start + line + b"\n" for line in lines))
    if unfinished:
        write(start + unfinished + b"\n")


def print_build_log(client: Client, template: str, number: object, **query: Any) -> None:
    with client.stream(
        "GET", path_of("templates", template, "versions", str(number), "log"), **query
    ) as response:
        _write(response.iter_bytes(), "")
