import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cubespec.quantity import QuantityError, format_bytes, format_cpu, parse_bytes, parse_count, parse_cpu
from cubespec.resources import format_resources, parse_resources


@pytest.mark.parametrize(
    ("value", "millicores"),
    [
        ("1.001", 1001),
        (1.001, 1001),
        (2, 2000),
        ("250m", 250),
        (".5", 500),
        ("+5.", 5000),
        ("1n", 1),
        (1e-7, 1),
    ],
)
def test_cpu_is_exact_and_rounds_up(value, millicores):
    assert parse_cpu(value) == millicores


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("1G", 10**9),
        ("1Gi", 2**30),
        ("1.5Ki", 1536),
        ("0.1Ki", 103),
        ("12e6", 12_000_000),
        ("1E3", 1000),
        ("1E", 10**18),
        ("1500m", 2),
        ("-0", 0),
        ("9223372036854775807", 2**63 - 1),
    ],
)
def test_bytes(text, size):
    assert parse_bytes(text) == size


@pytest.mark.parametrize(
    "value",
    [
        *[
            "NaN",
            "1_0",
            "-1",
            "1e4294967297",
            "1e-4294967297",
            "",
            ".",
            "Mi",
            "0x10",
            "1e",
            "1e3Mi",
            "1,5",
            "8Ei",
        ],
        *["\N{ARABIC-INDIC DIGIT THREE}", "1" * 200, float("inf"), True, None, [1]],
        pytest.param(10**5000, id="huge"),
    ],
)
def test_refused(value):
    with pytest.raises(QuantityError):
        parse_bytes(value)


@pytest.mark.parametrize(
    ("text", "meant"), [("1GB", "1Gi"), ("512mi", "512Mi"), ("2 Gi", "2Gi"), ("4K", "4Ki")]
)
def test_a_wrong_unit_gets_a_suggestion(text, meant):
    with pytest.raises(QuantityError, match=f"did you mean {meant}"):
        parse_bytes(text)


def test_counts_are_whole():
    assert parse_count("2000m") == 2
    with pytest.raises(QuantityError, match="whole"):
        parse_count("0.5")


@settings(derandomize=True, database=None, max_examples=50)
@given(st.integers(0, 2**20), st.sampled_from([1, 1000, 1024, 10**6, 2**30]))
def test_formatting_loses_nothing(number, unit):
    assert parse_bytes(format_bytes(number * unit)) == parse_cpu(format_cpu(number * unit)) == number * unit


def test_resources_take_their_shortest_spelling():
    resources = parse_resources({"cpu": 0.5, "memory": "0.5Gi", "disk": "2000M", "a.b/gpu": "1"})
    assert format_resources(resources) == {
        "cpu": "500m",
        "memory": "512Mi",
        "ephemeral-storage": "2G",
        "a.b/gpu": "1",
    }


@pytest.mark.parametrize(
    ("resources", "message"),
    [
        ({"memory": "512m"}, "memory: .*did you mean 512Mi"),
        ({"pods": 1}, "pods: only a node"),
        ({"memroy": 1}, "did you mean memory"),
        ({"fpga": 1}, "example.com/fpga"),
        ({"disk": 1, "ephemeral-storage": 1}, "the same resource"),
        ({"cpu": "fast"}, "cpu: 'fast' is not a quantity"),
        ([], "are a mapping"),
    ],
)
def test_slips_in_a_new_sandbox(resources, message):
    with pytest.raises(ValueError, match=message):
        parse_resources(resources, new_sandbox=True)
