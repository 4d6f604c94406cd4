"""What a sandbox with `checkpoint_every` goes back to when its node is lost."""

from datetime import datetime
from typing import Any

from django.utils import timezone

from apps.sandboxes.actions import changes, stored_states
from apps.sandboxes.models import Sandbox
from apps.sandboxes.saved import Saved
from cubespec.durations import format_duration
from cubespec.reasons import Reason


def after_resume(sandbox: Sandbox) -> dict[str, Any]:
    """The state that it has just resumed from is its first checkpoint."""
    saved = sandbox.saved
    if not (sandbox.checkpoint_every and saved) or saved.held:
        return {}
    return {"checkpoint": saved.stored(generation=None, taken_at=timezone.now().timestamp())}


def forget(sandbox: Sandbox) -> dict[str, Any]:
    """Also those that are still being uploaded. Returns the fields to write."""
    if sandbox.checkpoint_every:
        sandbox.held_states.update(is_checkpoint=False)
    return {"checkpoint": {}}


def fall_back(sandbox: Sandbox, why: str, ran_until: datetime) -> str:
    """Make its checkpoint what a locked sandbox resumes from, and return the event's message."""
    checkpoint, taken_at = Saved.read(sandbox.checkpoint), sandbox.checkpointed_at
    assert checkpoint
    assert taken_at
    lost = format_duration(max(0, round((ran_until - taken_at).total_seconds())))
    message = (
        f"{why} It goes back to its checkpoint of {taken_at:%H:%M:%S} UTC, so about {lost} of work is lost."
    )
    changes.note(sandbox, Reason.FROM_CHECKPOINT, message, warning=True)
    changes.write([sandbox], [{"saved_state": checkpoint.stored(taken_at=None), **forget(sandbox)}])
    stored_states.link_only(sandbox, checkpoint.digests)
    return message
