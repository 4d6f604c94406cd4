import argparse
import json
import shlex
from collections.abc import Iterator, Sequence

from cubeweb.cli import job_progress, kinds
from cubeweb.cli.client import Client, Object, path_of
from cubeweb.cli.selection import add_selection, select
from cubeweb.cli.text import age, pairs, table

# These get a section of their own, or repeat other fields.
LEFT_OUT = ("templates", "snapshots", "versions", "request", "conditions", "variables")


def configure(parser: argparse.ArgumentParser) -> None:
    add_selection(parser)


def run(args: argparse.Namespace) -> int:
    client, groups = Client(args.project), kinds.read_groups(args.targets, labelled=bool(args.selector))
    details = {"sandbox": _sandbox, "node": _node, "template": _template, "deployment": _deployment}
    details |= {"statefulset": _stateful_set, "service": _service, "job": _job, "cronjob": _cron_job}
    found = [(kind, item) for kind, names in groups for item in select(client, kind, names, args)]
    for number, (kind, item) in enumerate(found):
        shown = [
            (f"{name.replace('_', ' ').capitalize()}:", _value(name, value))
            for name, value in item.items()
            if name not in LEFT_OUT
        ]
        more = details[kind.name](client, item) if kind.name in details else ()
        print("\n" * bool(number) + table(shown), *more, sep="\n")
    return 0


def _value(name: str, value: object) -> object:
    if isinstance(value, list):
        if name in ("command", "entrypoint", "arguments"):
            return shlex.join(value)
        return "\n".join(map({"taints": kinds.taint_text, "mounts": _mount}.get(name, _text), value))
    if isinstance(value, dict):
        return "\n".join(f"{key}={_text(it)}" for key, it in value.items())
    return value


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _mount(mount: Object) -> str:
    source = "/".join(filter(None, (mount["volume"], mount["sub_path"]))) or "a new folder"
    return f"{mount['path']} from {source} ({'ro' if mount['read_only'] else 'rw'})"


def _section(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    return f"{title}:\n{table([header, *rows], '  ')}" if rows else f"{title}: <none>"


def _sandbox(client: Client, sandbox: Object) -> Iterator[str]:
    if decisions := client.list(path_of("sandboxes", sandbox["id"], "decisions")):
        yield from _decision(decisions[-1]["explanation"])
    if hosts := client.list(path_of("sandboxes", sandbox["id"], "hosts")):
        rows = [(it["host"], "refused" if it["refused"] else "reached", age(it["at"])) for it in hosts]
        yield _section("Hosts", ("HOST", "OUTCOME", "AGE"), rows)
    yield _events(client.list(path_of("sandboxes", sandbox["id"], "events")))


def _deployment(client: Client, deployment: Object) -> Iterator[str]:
    name, project = deployment["name"], deployment["project"]
    yield _sandboxes(client.list("sandboxes/", project=project, owner=f"Deployment/{name}"))
    yield _events(client.list(path_of("deployments", name, "events"), project=project))


def _stateful_set(client: Client, item: Object) -> Iterator[str]:
    yield _sandboxes(client.list("sandboxes/", project=item["project"], owner=f"StatefulSet/{item['name']}"))


def _job(client: Client, job: Object) -> Iterator[str]:
    rows = [(it["type"], it["status"], it["reason"], it["message"]) for it in job["conditions"]]
    yield _section("Conditions", ("TYPE", "STATUS", "REASON", "MESSAGE"), rows)
    yield f"Progress: {job_progress.summary(job)}"
    yield job_progress.failures(client, job) or "Failures: <none>"
    active = ["Pending", "Starting", "Running", "Restarting", "Pausing", "Paused", "Terminating"]
    query = {"project": job["project"], "owner": f"Job/{job['name']}", "state": active, "limit": 100}
    yield _sandboxes(client.call("GET", "sandboxes/", **query)["results"])


def _cron_job(client: Client, item: Object) -> Iterator[str]:
    jobs = client.list("jobs/", project=item["project"], cron_job=item["name"])
    yield _section(
        "Jobs", ("NAME", "STATE", "AGE"), [(it["name"], it["state"], age(it["created_at"])) for it in jobs]
    )


def _service(client: Client, item: Object) -> Iterator[str]:
    yield _sandboxes(client.list(path_of("services", item["name"], "sandboxes"), project=item["project"]))


def _sandboxes(sandboxes: list[Object]) -> str:
    rows = [(it["name"], it["ready"], it["state"], it["node"], it["message"]) for it in sandboxes]
    return _section("Sandboxes", ("NAME", "READY", "STATE", "NODE", "MESSAGE"), rows)


def _events(events: list[Object]) -> str:
    rows = [(it["type"], it["reason"], age(it["at"]), it["message"]) for it in events]
    return _section("Events", ("TYPE", "REASON", "AGE", "MESSAGE"), rows)


def _decision(explanation: Object) -> Iterator[str]:
    if leaders := explanation["leaders"]:
        rows = [(it["node"], it["total"], pairs(it["scores"])) for it in leaders]
        yield _section(f"Best of {explanation['feasible']} feasible nodes", ("NODE", "TOTAL", "SCORES"), rows)
    if rejected := explanation["rejected"]:
        rows = [
            (it["node"], why["filter"], why["detail"] or why["reason"])
            for it in rejected
            for why in it["objections"]
        ]
        yield _section("Rejected nodes", ("NODE", "FILTER", "WHY"), rows)
    if suggestions := explanation["suggestions"]:
        yield "Suggestions:\n" + table([(it["text"],) for it in suggestions], "  ")


def _snapshots(title: str, first_column: str, snapshots: list[Object]) -> str:
    rows = [
        (
            it[first_column],
            it["cpus"],
            it["memory"],
            it["disk"],
            it["spares"],
            f"{it['state']} {it['message']}".strip(),
        )
        for it in snapshots
    ]
    return _section(title, (first_column.upper(), "CPUS", "MEMORY", "DISK", "SPARES", "STATE"), rows)


def _node(client: Client, node: Object) -> Iterator[str]:
    yield _snapshots("Templates", "template", node["templates"])
    held = client.list(
        "sandboxes/", node=node["name"], state=["Starting", "Running", "Restarting", "Pausing", "Terminating"]
    )
    rows = [(it["project"], it["name"], it["state"], it["priority"], pairs(it["requests"])) for it in held]
    yield _section("Sandboxes", ("PROJECT", "NAME", "STATE", "PRIORITY", "REQUESTS"), rows)


def _template(client: Client, template: Object) -> Iterator[str]:
    rows = [(it["number"], it["state"], age(it["created_at"]), it["message"]) for it in template["versions"]]
    yield _section("Versions", ("NUMBER", "STATE", "AGE", "MESSAGE"), rows)
    yield _snapshots("Snapshots", "node", template["snapshots"])
