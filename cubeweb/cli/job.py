import argparse
import json
import math
import sys
from pathlib import Path

from cubespec.kinds.writing import stated
from cubeweb.cli import job_progress
from cubeweb.cli.arguments import add_project, number_between, seconds
from cubeweb.cli.client import Client, Object, path_of
from cubeweb.cli.errors import CommandError
from cubeweb.cli.sandbox_options import add_sandbox_options, program_fields, sandbox_fields
from cubeweb.cli.text import printable

VERBS = """
run NAME --image=IMAGE -- COMMAND   run the command --count times, or once for --each line of a file
status NAME                         show how far it is, and why tasks have failed
retry NAME                          run the indexes that have not succeeded again
suspend NAME                        pause its tasks; also for cronjob/NAME
resume NAME                         let it go on
scale NAME --parallel=N             run more or fewer at once
trigger CRONJOB                     make one of a cron job's jobs now
"""
LARGEST_FILE, MOST_SENT_DIRECTLY = 32 << 20, 512 << 10


def configure(parser: argparse.ArgumentParser) -> None:
    parser.formatter_class, parser.epilog = argparse.RawDescriptionHelpFormatter, VERBS
    parser.usage = "cubeweb job VERB NAME [options] [-- COMMAND [ARG...]]"
    parser.add_argument("verb", choices=[line.split()[0] for line in VERBS.strip().split("\n")])
    parser.add_argument("name")
    add_project(parser)
    parser.add_argument(
        "--wait", action="store_true", help="stay until it has finished; exit with 1 if it fails"
    )
    parser.add_argument("--parallel", type=number_between(0, 100_000), help="default: as many as fit")
    parser.add_argument("--image", help="a template or an image")
    tasks = parser.add_mutually_exclusive_group()
    tasks.add_argument("--count", type=number_between(1, 1_000_000), help="default: 1")
    tasks.add_argument("-f", "--each", metavar="FILE", help="CSV or JSON Lines; its columns become variables")
    parser.add_argument("--retries", type=number_between(0, 1000), default=0, help="of each index")
    parser.add_argument(
        "--gang", action="store_true", help="its parallel tasks run all together, or not at all"
    )
    parser.add_argument(
        "--timeout", dest="lifetime", type=seconds, help="a task fails after running this long"
    )
    parser.add_argument("--deadline", type=seconds, help="the job fails unless it is done by then")
    parser.add_argument("--ttl", type=seconds, help="delete it, with its outputs, this long after its end")
    parser.add_argument("-e", "--env", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("-u", "--user", help="by default, the template's")
    parser.add_argument("-w", "--workdir")
    add_sandbox_options(parser)
    parser.set_defaults(trailing=[])


def run(args: argparse.Namespace) -> int:
    client, (kind, _, name) = Client(args.project), args.name.rpartition("/")
    is_cron_job = args.verb == "trigger" or kind.lower().startswith(("cron", "cj"))
    if is_cron_job and args.verb not in ("trigger", "suspend", "resume"):
        raise CommandError("A cron job takes only `suspend`, `resume` and `trigger`.")
    if args.verb == "scale" and args.parallel is None:
        raise CommandError("Write `cubeweb job scale NAME --parallel=N`.")
    path = path_of("cron-jobs" if is_cron_job else "jobs", name)
    match args.verb:
        case "run":
            job, done = client.call("POST", "jobs/", _body(client, name, args)), "created"
        case "trigger" | "retry":
            job, done = client.call("POST", f"{path}{args.verb}/"), "created" if is_cron_job else "retried"
            is_cron_job = False
        case "suspend" | "resume":
            is_off = args.verb == "suspend"
            job, done = client.call("PATCH", path, {"suspend": is_off}), "suspended" if is_off else "resumed"
        case "scale":
            job, done = client.call("PATCH", path, {"parallelism": args.parallel}), "scaled"
        case _:
            job, done = client.call("GET", path), ""
    if done:
        print(f"{'cronjob' if is_cron_job else 'job'}/{job['name']} {done}", flush=True)
    if is_cron_job or (done and not args.wait):
        return 0
    if args.wait:
        job = job_progress.follow(client, job, lambda it: it["state"] in job_progress.FINISHED, math.inf)
    lines = (job_progress.summary(job), job["message"], job_progress.failures(client, job))
    print(printable("\n".join(filter(None, lines))))
    return int(args.wait and job["state"] == "Failed")


def _body(client: Client, name: str, args: argparse.Namespace) -> Object:
    from cubespec.jobs import batch_settings  # Slow to load, and only this verb needs it.

    if not args.image:
        raise CommandError(
            f"Name a template or an image, as in `cubeweb job run {name} --image=base -- COMMAND`."
        )
    sandbox = sandbox_fields(args, {"image": args.image, **program_fields(args)})
    rows = _read(args.each) if args.each else []
    body = {"name": name, "labels": sandbox["labels"], "sandbox": sandbox, "gang": args.gang}
    body |= batch_settings(len(rows) or args.count or 1, args.parallel, args.retries)
    times = {"active_deadline_seconds": args.deadline, "ttl_seconds_after_finished": args.ttl}
    body |= {field: math.ceil(it) for field, it in times.items() if it is not None} | stated(
        project=args.project
    )
    if len(json.dumps(rows)) > MOST_SENT_DIRECTLY:
        encoded = "\n".join(json.dumps(it, ensure_ascii=False) for it in rows).encode(
            errors="backslashreplace"
        )
        return body | {"variables_upload": client.call("PUT", "uploads/", content=encoded)["digest"]}
    return body | stated(variables=rows)


def _read(file: str) -> list[dict[str, str]]:
    from cubespec.manifests.errors import ManifestError
    from cubespec.task_files import read_tasks

    try:
        with sys.stdin.buffer if file == "-" else Path(file).open("rb") as opened:
            if len(data := opened.read(LARGEST_FILE + 1)) > LARGEST_FILE:
                raise CommandError(f"{file} is larger than the limit of 32Mi. Split it among several jobs.")
        rows = read_tasks(data, file)
    except OSError as error:
        raise CommandError(f"{file}: {error.strerror}") from None
    except ManifestError as error:
        raise CommandError(str(error)) from None
    print(printable(f"{len(rows)} tasks, with the variables {', '.join(rows[0])}"), file=sys.stderr)
    return rows
