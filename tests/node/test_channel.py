"""The channel between a node and a guest, over a real socket, with the test as the guest."""

import asyncio
import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cubenode.guest import mux
from cubenode.guest.mux import HELLO, OPEN, PADDING, FrameReader, encode_frame
from cubenode.vm.channel import Channel
from cubespec.streams import CHUNK, MAX_PAYLOAD, Kind, StreamError, decode_event

seeded = settings(derandomize=True, max_examples=100, database=None, deadline=None)
frames = st.tuples(st.integers(0, 255), st.integers(0, 2**32 - 1), st.binary(max_size=300))


@seeded
@given(st.lists(frames, max_size=8), st.integers(1, 40))
def test_frames_survive_any_splitting(sent, step):
    wire, reader = b"".join(encode_frame(*frame) for frame in sent), FrameReader()
    assert [frame for at in range(0, len(wire), step) for frame in reader.feed(wire[at : at + step])] == sent


@seeded
@given(frames, st.data())
def test_padding_recovers_from_a_frame_torn_anywhere(torn, data):
    whole = encode_frame(*torn)
    wire = whole[: data.draw(st.integers(0, len(whole) - 1))] + PADDING + encode_frame(HELLO, 0, b"new")
    assert list(FrameReader().feed(wire)) == [(HELLO, 0, b"new")]


@seeded
@given(st.binary(max_size=200))
def test_padding_recovers_from_any_garbage(garbage):
    assert list(FrameReader().feed(garbage + PADDING + encode_frame(HELLO, 0, b"new")))[-1] == (
        HELLO,
        0,
        b"new",
    )


@pytest.mark.parametrize(
    "payload", [b"", b"[]", b'{"event": 1}', b"[" * 100_000, b'{"event":"x","n":NaN}', b"\xff"]
)
def test_an_event_that_is_not_one_is_garbled(payload):
    with pytest.raises(StreamError) as raised:
        decode_event(payload)
    assert raised.value.code == "garbled"


async def error_of(stream):
    received = 0
    try:
        while True:
            received += len((await stream.receive())[1])
    except StreamError as error:
        return error.code, received


async def overrun(channel, reader, writer):
    stream, bystander = [await channel.open({"event": "any"}) for _ in range(2)]
    writer.write(encode_frame(Kind.OUTPUT, 1, bytes(CHUNK)) * 40 + encode_frame(Kind.OUTPUT, 2, b"fine"))
    assert await bystander.receive() == (Kind.OUTPUT, b"fine")
    code, received = await error_of(stream)
    assert code == "garbled"
    assert received <= mux.WINDOW


async def many_empty_messages(channel, reader, writer):
    stream = await channel.open({"event": "any"})
    writer.write(encode_frame(Kind.OUTPUT, 1) * 10_000)
    await stream.ended.wait()
    assert await error_of(stream) == ("garbled", 0)


async def streams_of_its_own(channel, reader, writer):
    stream = await channel.open({"event": "any"})
    writer.write(
        encode_frame(OPEN, 9, b"{}") + encode_frame(Kind.OUTPUT, 9, b"x") + encode_frame(Kind.OUTPUT, 1, b"y")
    )
    assert await stream.receive() == (Kind.OUTPUT, b"y")


async def vanishing(channel, reader, writer):
    stream = await channel.open({"event": "any"})
    await reader.read(100)
    writer.write(encode_frame(Kind.OUTPUT, 1, b"last"))
    writer.close()
    assert await error_of(stream) == ("disconnected", 4)


async def too_many_or_too_large(channel, reader, writer):
    with pytest.raises(StreamError, match="may hold at most"):
        await channel.open({"event": "x" * MAX_PAYLOAD})
    streams = [await channel.open({"event": "any"}) for _ in range(mux.MAX_STREAMS)]
    with pytest.raises(StreamError, match="at most 256 commands"):
        await channel.open({"event": "any"})
    (await channel.open({"event": "any"}, own=True)).close()
    streams[0].close()
    await channel.open({"event": "any"})


@pytest.mark.parametrize(
    "scene", [overrun, many_empty_messages, streams_of_its_own, vanishing, too_many_or_too_large]
)
def test_a_guest_cannot_harm_its_node_by(scene):
    async def run():
        ours, theirs = socket.socketpair()
        channel = Channel(*await asyncio.open_connection(sock=ours), takeover=False)
        reader, writer = await asyncio.open_connection(sock=theirs)
        async with asyncio.timeout(60):
            greeting = asyncio.create_task(channel.greet())
            writer.write(b"what an earlier connection left" + await reader.read(100))
            await greeting
            await scene(channel, reader, writer)
            writer.close()
            await channel.closed

    asyncio.run(run())
