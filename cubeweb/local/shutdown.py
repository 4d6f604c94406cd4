"""Pauses every sandbox before the nodes stop. Import it only after `django.setup()`."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Sequence

from django.db import DatabaseError

from apps.sandboxes.actions.pausing import pause_for_shutdown
from apps.sandboxes.models import HeldState, Sandbox
from apps.sandboxes.states import HOLDING_ROOM, State
from cubeweb.local.supervisor import POLL_SECONDS
from cubeweb.local.terminal import Terminal

ATTEMPTS = 3
PATIENCE_SECONDS = 300  # Since the last sandbox left its node.
PATIENCE_WITH_UNREADY_NODE = 30


def pause_all(node_names: Sequence[str], terminal: Terminal, tend: Callable[[], object]) -> None:
    held = Sandbox.objects.filter(node__name__in=node_names, state__in=HOLDING_ROOM).select_related("node")
    attempts: Counter[str] = Counter()
    left: list[Sandbox] = []
    fewest, progressed = None, time.monotonic()
    while (waited := time.monotonic() - progressed) < PATIENCE_SECONDS:
        try:
            left = list(held.all())
            hopeful = [it for it in left if _may_yet_pause(it, attempts[it.pk], waited)]
            if not hopeful:
                break
            for sandbox in (
                it for it in hopeful if it.state in (State.STARTING, State.RUNNING, State.RESTARTING)
            ):
                pause_for_shutdown(sandbox)
                attempts[sandbox.pk] += 1
        except DatabaseError as error:
            terminal.log("up", f"Trying again after: {error}")
        if fewest is None or len(left) < fewest:
            fewest, progressed = len(left), time.monotonic()
        terminal.progress(f"Pausing sandboxes to disk: {len(left)} left")
        tend()
        time.sleep(POLL_SECONDS)
    _wait_for_uploads(node_names, terminal, tend)
    terminal.end_progress()
    for sandbox in (it for it in left if it.state in (State.RUNNING, State.PAUSING) and not it.is_saved):
        terminal.log("up", f"Sandbox {sandbox} could not be paused, and ends. {sandbox.message}")


def _wait_for_uploads(node_names: Sequence[str], terminal: Terminal, tend: Callable[[], object]) -> None:
    """So that a backup of the stopped cluster has every state. What is left goes on at the next start."""
    held = HeldState.objects.filter(node__name__in=node_names, node__ready=True)
    deadline = time.monotonic() + PATIENCE_WITH_UNREADY_NODE
    with contextlib.suppress(DatabaseError):
        while (left := held.count()) and time.monotonic() < deadline:
            terminal.progress(f"Storing saved states: {left} left")
            tend()
            time.sleep(POLL_SECONDS)


def _may_yet_pause(sandbox: Sandbox, attempts: int, waited: float) -> bool:
    if sandbox.node and not sandbox.node.ready and waited > PATIENCE_WITH_UNREADY_NODE:
        return False
    return sandbox.state != State.RUNNING or attempts < ATTEMPTS
