"""Quantities, durations and label selectors."""

import contextlib
import math

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from cubespec.durations import format_duration, parse_duration
from cubespec.fields import MAX_SECONDS
from cubespec.labels import MAX_SELECTOR_LENGTH, Requirement, parse_selector
from cubespec.quantity import (
    MAX_QUANTITY,
    QuantityError,
    format_bytes,
    format_cpu,
    parse_bytes,
    parse_count,
    parse_cpu,
)
from cubespec.resources import format_resources, parse_resources
from tests.support.fuzzing import fuzzing


def spelt_with(*pieces):
    """Mostly nearly right, which random text never is."""
    return st.lists(st.sampled_from([*pieces, " ", "\n", "\0", "٣", "\ud800"]), max_size=7).map("".join)


NUMBERS = ("0", "1", "15", "999", "9" * 19, "9" * 400, ".", "-", "+")
amounts = (
    spelt_with(*NUMBERS, "e", "E", "m", "n", "k", "Ki", "Ei", "gb")
    | st.from_regex(r"[0-9]{1,20}(\.[0-9]{0,9})?([numkMGTPE]|[KMGTPE]i|e-?[0-9]{1,4})?", fullmatch=True)
    | st.one_of(st.integers(), st.floats(), st.booleans(), st.none(), st.text())
)


@pytest.mark.parametrize("parse", [parse_cpu, parse_bytes, parse_count])
@fuzzing(200)
@given(amounts)
@example("1e999999999999")
def test_a_quantity_is_in_range_or_refused(parse, value):
    with contextlib.suppress(QuantityError):
        assert 0 <= parse(value) <= MAX_QUANTITY


@fuzzing(200)
@given(st.integers(0, MAX_QUANTITY), st.sampled_from([1, 1000, 1024, 10**9, 2**40]))
def test_quantities_survive_formatting(amount, unit):
    amount -= amount % unit
    assert parse_cpu(format_cpu(amount)) == parse_bytes(format_bytes(amount)) == amount


@fuzzing(200)
@given(
    st.dictionaries(
        st.sampled_from(["cpu", "memory", "disk", "pods", "a.io/b", "", "/"]), amounts, max_size=2
    )
)
def test_resources_are_refused_or_survive_formatting(given):
    try:
        resources = parse_resources(given)
    except ValueError:
        return
    assert parse_resources(format_resources(resources)) == resources


@fuzzing(300)
@given(spelt_with(*NUMBERS, "d", "h", "m", "s", "ms"))
@example("9" * 400)
@example("9" * 308 + "d")
@example("1m" * 100_000 + "!")
def test_a_duration_is_finite_or_refused(text):
    with contextlib.suppress(ValueError):
        assert 0 <= parse_duration(text) < math.inf


@fuzzing(300)
@given(st.integers(0, MAX_SECONDS * 1000))
def test_durations_survive_formatting(milliseconds):
    assert round(parse_duration(format_duration(milliseconds / 1000)) * 1000) == milliseconds


@fuzzing(500)
@given(spelt_with("a", "x.io/b", "1", "-", "/", "=", "!", "<", ">", ",", "(", ")", " in (", " notin (", "a,"))
@example(" " * (MAX_SELECTOR_LENGTH - 1) + "(")
@example("a-" * 126 + "./b")
def test_a_selector_is_refused_or_survives_formatting(text):
    try:
        requirements = parse_selector(text)
    except ValueError:
        return
    assert parse_selector(",".join(map(str, requirements))) == requirements


keys = st.sampled_from(["a", "in", "notin", "x.io/b", "1", "A_b.c-d"])
values = st.sets(st.sampled_from(["", "a", "in", "1", "B.c"]), min_size=1).map(lambda it: tuple(sorted(it)))
requirements = st.one_of(
    st.builds(Requirement, keys, st.sampled_from(["In", "NotIn"]), values),
    st.builds(Requirement, keys, st.sampled_from(["Exists", "DoesNotExist"]), st.just(())),
    st.builds(
        Requirement, keys, st.sampled_from(["Gt", "Lt"]), st.tuples(st.integers(0, 2**63 - 1).map(str))
    ),
)


@fuzzing(200)
@given(st.lists(requirements, max_size=4))
def test_requirements_survive_formatting(written):
    assert list(parse_selector(",".join(map(str, written)))) == written
