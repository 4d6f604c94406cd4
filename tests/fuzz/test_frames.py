"""Connect's envelopes, a guest's channel, and the streams of a node's gateway."""

import asyncio
import contextlib
import json
import tracemalloc
from types import SimpleNamespace

from hypothesis import example, given
from hypothesis import strategies as st

from apps.common.errors import Refusal
from apps.e2b.envd.connect import ENVELOPE, MAX_MESSAGE, as_text, messages_of
from cubenode.guest import mux
from cubenode.guest.mux import FrameReader, Mux, encode_frame
from cubespec.streams import CHUNK, MAX_PAYLOAD, Kind, SocketStream, StreamError, decode_event, encode_event
from tests.support.fuzzing import fuzzing

documents = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)
ODD_JSON = [b"1e999", b"NaN", b"9" * 5000, b'"\\ud800"', b"[" * 5000, b"\xff\xfe", b"\0\0\0", b"{}"]
values = st.sampled_from(ODD_JSON) | st.binary(max_size=20) | documents.map(as_text)
payloads = values | st.tuples(st.sampled_from([b'"error"', b'"done"', b"1"]), values).map(
    lambda it: b'{"event": %b, "code": %b}' % it
)
steps = st.integers(1, 50)


def split(wire, step):
    return [wire[at : at + step] for at in range(0, len(wire), step)]


def enveloped(too_long):
    """Messages with a kind and a length, which may lie."""
    lengths = st.none() | st.sampled_from([0, 1, too_long, 2**32 - 1])
    one = st.tuples(st.sampled_from([0, 0, 0, 2, 3, 255]), lengths, payloads)
    return st.lists(
        one.map(lambda it: ENVELOPE.pack(it[0], len(it[2]) if it[1] is None else it[1]) + it[2]), max_size=3
    ).map(b"".join)


def connect_messages(chunks):
    async def stream():
        for chunk in chunks:
            yield chunk

    async def collect():
        return [it async for it in messages_of(SimpleNamespace(stream=stream))]

    return asyncio.run(collect())


@fuzzing(100)
@given(st.lists(documents, max_size=3), steps)
def test_connect_messages_survive_any_splitting(sent, step):
    wire = b"".join(ENVELOPE.pack(0, len(it)) + it for it in map(as_text, sent))
    assert connect_messages(split(wire, step)) == sent


@fuzzing(200)
@given(enveloped(MAX_MESSAGE + 1), steps)
@example(ENVELOPE.pack(0, 5) + b"1e999", 1)
def test_connect_messages_are_json_or_refused(wire, step):
    with contextlib.suppress(Refusal):
        json.dumps(connect_messages(split(wire, step)), allow_nan=False, ensure_ascii=False).encode()


@fuzzing(100)
@given(st.dictionaries(st.text(), documents, max_size=3))
def test_events_survive_encoding(fields):
    event = fields | {"event": "done"}
    assert decode_event(encode_event(event)) == event


@fuzzing(200)
@given(payloads)
def test_an_event_has_a_name_or_is_an_error(payload):
    with contextlib.suppress(StreamError):
        assert isinstance(decode_event(payload)["event"], str)


@fuzzing(150)
@given(enveloped(MAX_PAYLOAD + 1))
def test_a_gateway_stream_ends_in_a_stream_error(wire):
    async def run():
        reader = asyncio.StreamReader()
        reader.feed_data(wire)
        reader.feed_eof()
        with contextlib.suppress(StreamError):
            while True:
                await SocketStream(reader, None).receive_event()

    asyncio.run(run())


frames = st.builds(
    encode_frame,
    st.sampled_from([*Kind, 4, mux.HELLO, mux.OPEN, mux.CREDIT, mux.CLOSE, 255]),
    st.integers(0, 2),
    st.binary(max_size=8) | st.sampled_from([b"\xff" * 4, bytes(MAX_PAYLOAD), bytes(MAX_PAYLOAD + 1)]),
)
torn_frames = st.tuples(frames, st.integers(0, 14)).map(lambda it: it[0][: it[1]])


@fuzzing(200)
@given(st.lists(frames | torn_frames | st.binary(max_size=12), max_size=12), st.integers(1000, CHUNK))
@example([encode_frame(Kind.OUTPUT, 1, bytes(MAX_PAYLOAD))] * 3, CHUNK)
def test_a_stream_never_holds_more_than_its_window(pieces, step):
    async def run():
        wire, reader, streams = b"".join(pieces), FrameReader(), Mux(lambda _: None, None)
        stream, received = streams.add(1), 0
        arrived = [frame for chunk in split(wire, step) for frame in reader.feed(chunk)]
        assert arrived == list(FrameReader().feed(wire))
        for frame in arrived:
            streams.deliver(frame)
        assert set(streams.streams) <= {1}
        stream.close()
        with contextlib.suppress(StreamError):
            while True:
                received += len((await stream.receive())[1]) + mux.MESSAGE_COST
        assert received <= mux.WINDOW

    asyncio.run(run())


@fuzzing(10)
@given(st.binary(min_size=1, max_size=12))
@example(mux.HEADER.pack(mux.START, 1, 1, MAX_PAYLOAD))
@example(mux.HEADER.pack(mux.START, 1, 1, 2**32 - 1))
def test_a_flood_takes_bounded_memory(pattern):
    reader, chunk = FrameReader(), pattern.ljust(CHUNK, b"x")
    tracemalloc.start()
    try:
        for _ in range(100):
            list(reader.feed(chunk))
        assert tracemalloc.get_traced_memory()[1] < 6 * MAX_PAYLOAD
    finally:
        tracemalloc.stop()
