import asyncio
import math

import pytest

from cubenode.sandboxes import probes
from cubespec.probes import Probes


def test_failures_count_only_once_a_save_is_over(monkeypatch):
    tries = []

    async def fail(*_):
        tries.append(None)
        return "no answer"

    async def ignore(*_):
        pass

    monkeypatch.setattr(probes, "try_once", fail)
    monkeypatch.setattr(probes, "EAGER_SECONDS", 0)
    strict = Probes.model_validate({"liveness": {"tcpSocket": {"port": 80}, "failureThreshold": 1}})
    with pytest.raises(probes.Unhealthy):
        asyncio.run(
            probes.watch(
                strict,
                None,
                ignore,
                delayed=False,
                stood_still_until=lambda: math.inf if len(tries) < 5 else 0,
            )
        )
    assert len(tries) == 5
