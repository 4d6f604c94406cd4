"""Records the logs and outputs that a node has stored of a sandbox."""

from apps.sandboxes.actions import changes
from apps.sandboxes.models import Blob, Result, Sandbox
from apps.sandboxes.states import HOLDING_ROOM
from cubespec.messages import Results, SavedOutput
from cubespec.quantity import format_bytes
from cubespec.reasons import Reason

ROOM_FOR_LOGS = 32 << 20


def record(sandbox: Sandbox, results: Results) -> None:
    """They replace those of a locked sandbox's earlier run.

    No quota refuses them: they take the place of the sandbox's disk, and are no larger than that.
    """
    reported = {str(name): SavedOutput(digest=digest) for name, digest in results.logs.items()}
    reported |= dict(zip(sandbox.outputs, results.outputs, strict=False))
    digests = {it.digest for it in reported.values() if it.digest}
    stored = Blob.objects.select_for_update(no_key=True).filter(pk__in=digests).exclude(verified_at=None)
    sizes, rows, total = dict(stored.order_by("pk").values_list("pk", "size")), [], 0
    for name, it in reported.items():
        rows.append(row := Result(sandbox=sandbox, project=sandbox.project, name=name, problem=it.problem))
        if it.digest and it.digest not in sizes:
            row.problem = "The store lacks it."
        elif it.digest and total + sizes[it.digest] > sandbox.disk_limit + ROOM_FOR_LOGS:
            row.problem = "It is larger than the sandbox's disk."
        elif it.digest:
            row.blob_id, row.size = it.digest, sizes[it.digest]
            total += row.size
        if row.problem:
            changes.note(sandbox, Reason.OUTPUT_INCOMPLETE, f"{name}: {row.problem}", warning=True)
    sandbox.results.all().delete()
    Result.objects.bulk_create(rows)
    changes.write([sandbox], [{"result_bytes": total}])
    if size := sum(it.size for it in rows if it.name in sandbox.outputs):
        changes.note(sandbox, Reason.OUTPUTS_SAVED, f"Saved {format_bytes(-(-size >> 10) << 10)} of outputs.")


def keep_from_saved_state(sandbox: Sandbox) -> None:
    """For a locked sandbox that is ended while paused. Its state has its logs, but not its outputs."""
    saved = sandbox.saved
    if sandbox.state not in HOLDING_ROOM and saved and not saved.held and saved.state["format"] >= 3:
        logs = {"main": saved.state.get("log"), "previous": saved.state.get("previous_log")}
        lost = [SavedOutput(problem="It was paused when it was ended.")] * len(sandbox.outputs)
        record(sandbox, Results(logs={name: it for name, it in logs.items() if it}, outputs=lost))
