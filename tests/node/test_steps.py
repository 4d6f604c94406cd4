import asyncio

import pytest

from cubenode.sandboxes.steps import run_all, run_until_one_fails


def steps(done):
    async def first():
        done.append("first")

    def faulty():
        raise OSError("no space")

    def last():
        done.append("last")

    return [first, faulty, last]


def test_a_set_up_stops_at_the_step_that_fails():
    with pytest.raises(OSError, match="no space"):
        asyncio.run(run_until_one_fails(steps(done := [])))
    assert done == ["first"]


def test_a_teardown_runs_every_step_and_names_those_that_failed():
    errors = asyncio.run(run_all(steps(done := [])))
    assert (done, list(errors)) == (["first", "last"], ["faulty"])
