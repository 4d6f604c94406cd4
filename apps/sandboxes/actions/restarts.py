"""Starting a sandbox anew after its end. It keeps its room and its mounts, and gets a new VM and disk."""

from datetime import timedelta

from django.utils import timezone

from apps.sandboxes import admission
from apps.sandboxes.actions import changes
from apps.sandboxes.models import RestartPolicy, Sandbox
from apps.sandboxes.signals import schedule_changed
from apps.sandboxes.states import State
from cubespec.reasons import Reason
from cubespec.requests import NewSandbox

BACKOFF_SECONDS = (0, 10, 20, 40, 80, 160, 300)
STEADY_AFTER = timedelta(minutes=10)
MAY_CHANGE_IMAGE = (State.RUNNING, State.RESTARTING)


def is_wanted(sandbox: Sandbox, *, succeeded: bool) -> bool:
    policy = sandbox.restart_policy
    return policy == RestartPolicy.ALWAYS or (policy == RestartPolicy.ON_FAILURE and not succeeded)


def may_start_elsewhere(sandbox: Sandbox) -> bool:
    """Whether it starts on another node if its own is lost."""
    is_tied = sandbox.volume_names or sandbox.placement.get("node_name")
    goes_on = sandbox.checkpoint_every is not None or is_wanted(sandbox, succeeded=False)
    return goes_on and sandbox.policy.restarts_after_node_loss and not is_tied


def begin(sandbox: Sandbox, reason: str, message: str, exit_code: int | None) -> None:
    now = timezone.now()
    has_run = sandbox.state != State.STARTING
    steady = has_run and sandbox.started_at and now - sandbox.started_at > STEADY_AFTER
    earlier = 0 if steady else min(sandbox.quick_exits, len(BACKOFF_SECONDS) - 1)
    seconds = BACKOFF_SECONDS[earlier]
    changes.note(sandbox, reason, message, warning=exit_code != 0)
    changes.move(
        sandbox,
        State.RESTARTING,
        Reason.CRASH_LOOP_BACK_OFF if seconds else reason,
        f"{message} It starts again {f'after {seconds} s' if seconds else 'at once'}.",
        exit_code=exit_code,
        address="",
        quick_exits=earlier + 1,
        deadline=now + timedelta(seconds=seconds),
        **changes.lifetime_left(sandbox),
    )


def start_again(sandbox: Sandbox) -> None:
    changes.move(sandbox, State.STARTING, Reason.RESTARTED, "", generation=sandbox.generation + 1)


def change_image(sandbox: Sandbox) -> None:
    """Give a locked sandbox its next version. As in Kubernetes, it restarts whatever its policy is."""
    version = sandbox.next_version
    assert version
    fields = {
        "template": version.template,
        "template_version": version,
        "next_version": None,
        "quick_exits": 0,
    }
    fields |= admission.program_of(NewSandbox.model_validate(sandbox.request), version)
    changes.write([sandbox], [fields])
    message = f"Its image is now {version}."
    if sandbox.state == State.RUNNING:
        changes.tear_down(sandbox, State.RESTARTING, Reason.IMAGE_CHANGED, message, graceful=True)
        return
    changes.note(sandbox, Reason.IMAGE_CHANGED, message)
    if sandbox.state == State.RESTARTING:
        start_again(sandbox)
    schedule_changed.send(Sandbox)


def begin_at_once(sandbox: Sandbox) -> None:
    """Restart it with no back-off, after a teardown that was meant as a restart."""
    fields = {"address": "", "deadline": timezone.now(), **changes.lifetime_left(sandbox)}
    changes.move(sandbox, State.RESTARTING, sandbox.reason, sandbox.message, **fields)
