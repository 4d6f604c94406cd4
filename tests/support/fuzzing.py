"""What the fuzzing tests share. TEST_FUZZ=20 runs twenty times as many examples, and new ones each time."""

import copy
import os

from hypothesis import HealthCheck, settings

EFFORT = int(os.environ.get("TEST_FUZZ", "1"))


def fuzzing(examples, **more):
    return settings(
        max_examples=examples * EFFORT,
        derandomize=EFFORT == 1,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
        **more,
    )


def places(data, path=()):
    """The path to every value inside a document."""
    inner = data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ()
    for step, value in inner:
        yield (*path, step)
        yield from places(value, (*path, step))


def at(data, path):
    for step in path:
        data = data[step]
    return data


def replaced(data, path, value):
    data = copy.deepcopy(data)
    at(data, path[:-1])[path[-1]] = value
    return data
