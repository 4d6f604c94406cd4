"""Schedules, times, indexes, task files, Dockerfiles and folder streams."""

import contextlib
from datetime import UTC, datetime

from hypothesis import given
from hypothesis import strategies as st

from cubespec import folder_streams
from cubespec.dockerfile import Dockerfile, DockerfileError
from cubespec.indexes import Indexes
from cubespec.moments import YEARS, parse_moment
from cubespec.schedules import Schedule, valid_schedule
from cubespec.task_files import read_tasks
from tests.fuzz.test_words import NUMBERS, spelt_with
from tests.support.fuzzing import fuzzing

CRON_FIELD = st.sampled_from(["*", "?", "0", "1", "7", "31", "1-5", "*/2", "L", "1#2", "5L", "MON", "feb"])
ODD_FIELD = spelt_with(*NUMBERS, "*", "/", ",", "L", "W", "#", "SUN", "JAN")
schedules = st.one_of(
    st.lists(CRON_FIELD, min_size=5, max_size=5).map(" ".join),
    st.builds(lambda odd, at: " ".join([*"*" * at, odd, *"*" * (4 - at)]), ODD_FIELD, st.integers(0, 4)),
    spelt_with("@every ", "@daily", *NUMBERS, "m", "h", "d"),
)
SHELL = r"""base a 0 A= $A ${A:- ${A:? ${A# } " ' \ [ ] , <<E"""
FLAGS = "--from= --chmod= --chown= --platform= --mount= type= secret bind from= id="
WORDS = spelt_with(" AS a", "\nE", "\r", *SHELL.split(), *FLAGS.split())
KEYWORDS = (
    "FROM RUN COPY ADD ARG ENV USER WORKDIR SHELL CMD ENTRYPOINT STOPSIGNAL ONBUILD VOLUME #syntax= #escape="
)
instructions = st.tuples(st.sampled_from(KEYWORDS.split()), WORDS).map(" ".join)
small = st.integers(0, 7)
records = st.builds(folder_streams.Record, small, small, small, small, st.binary(max_size=40))


@fuzzing(300)
@given(
    schedules,
    st.sampled_from(["UTC", "Europe/Berlin", "Australia/Lord_Howe"]),
    st.datetimes(datetime(2027, 1, 1), datetime(2030, 1, 1), timezones=st.just(UTC)),
)
def test_a_schedule_is_refused_or_comes_again(text, zone, now):
    try:
        valid_schedule(text)
    except ValueError:
        return
    schedule = Schedule(text, zone, now)
    assert (coming := schedule.after(now)) > now
    assert schedule.last_until(coming) == coming


@fuzzing(300)
@given(spelt_with(*NUMBERS, "2027-01-31", "0001-01-01", "9999-12-31", "T", "23:59", ":60", "Z", "d", "W01"))
def test_a_time_is_in_range_or_refused(text):
    with contextlib.suppress(ValueError):
        moment = parse_moment(text)
        assert (moment.year in YEARS, moment.tzinfo) == (True, UTC)


@fuzzing(200)
@given(spelt_with(*NUMBERS, ",", "2", "3"))
def test_indexes_are_refused_or_survive_formatting(text):
    try:
        indexes = Indexes(text)
    except ValueError:
        return
    again = Indexes(str(indexes))
    assert len(again) == again.count_among(indexes) == len(indexes)


@fuzzing(400)
@given(
    st.lists(spelt_with(*'ab,;\t"\r[]}', '{"a":', "1e999", '"\\ud800"'), max_size=4),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "latin-1"]),
    st.sampled_from(["tasks.csv", "tasks.jsonl", "-"]),
)
def test_a_task_file_is_refused_or_gives_variables(lines, encoding, name):
    try:
        rows = read_tasks("\n".join(lines).encode(encoding, "replace"), name)
    except ValueError as error:
        assert name in str(error)  # noqa: PT017
        return
    assert rows
    for key, value in (it for row in rows for it in row.items()):
        assert key
        assert b"\0" not in f"{key}={value}".encode()


@fuzzing(600)
@given(st.booleans(), st.lists(instructions, max_size=4))
def test_a_dockerfile_is_refused_or_has_a_stage(begins_well, lines):
    with contextlib.suppress(DockerfileError):
        assert Dockerfile("\n".join(["FROM base"] * begins_well + lines), {"A": "1"}).stages


@fuzzing(200)
@given(
    st.lists(records),
    st.binary(max_size=40),
    st.integers(1, 50),
)
def test_a_folders_records_survive_any_splitting_and_any_ending(sent, rubbish, step):
    wire, found = b"".join(it.packed() for it in sent) + rubbish, []
    with contextlib.suppress(ValueError):
        found.extend(folder_streams.records(wire[at : at + step] for at in range(0, len(wire), step)))
    assert found[: len(sent)] == sent
