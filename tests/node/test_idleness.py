import time

import pytest

from cubenode.sandboxes.idleness import Activity, Idleness
from cubespec.messages import SandboxSpec


def is_idle_after(monkeypatch, seconds, activity, millicores=1000):
    """The guest is asked each second. `activity` gives what it has done by then."""
    spec = SandboxSpec.model_construct(idle_after=10, limits={"cpu": millicores}, mounts=[])
    monkeypatch.setattr(time, "monotonic", lambda: 0)
    idleness = Idleness(spec)
    for now in range(seconds + 1):
        monkeypatch.setattr(time, "monotonic", lambda now=now: now)
        idleness.observe(
            Activity(**{"is_busy": False, "cpu_microseconds": 0, "packets": 0} | activity(now)), now
        )
    return idleness.is_idle


@pytest.mark.parametrize(
    ("seconds", "activity", "is_idle"),
    [
        (9, lambda now: {}, False),
        (10, lambda now: {}, True),
        (60, lambda now: {"is_busy": True}, False),
        (29, lambda now: {"is_busy": now <= 20}, False),
        (30, lambda now: {"is_busy": now <= 20}, True),
        (25, lambda now: {"packets": int(now > 20)}, False),
        (60, lambda now: {"cpu_microseconds": now // 10 * 100_000}, True),  # A probe.
        (60, lambda now: {"cpu_microseconds": now * 100_000}, False),
        (62, lambda now: {"cpu_microseconds": max(0, now - 60) * 1_000_000}, False),
    ],
)
def test_what_keeps_a_sandbox_awake(monkeypatch, seconds, activity, is_idle):
    assert is_idle_after(monkeypatch, seconds, activity) is is_idle


def test_one_that_uses_all_of_a_small_limit_is_not_idle(monkeypatch):
    assert not is_idle_after(monkeypatch, 60, lambda now: {"cpu_microseconds": now * 10_000}, millicores=10)
