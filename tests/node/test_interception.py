import random
import ssl

import pytest

from cubenode.network.interception import server_name_in
from cubenode.peers.gate import attempt_in
from cubespec.network import matches_host


def greeting(name):
    outgoing, context = ssl.MemoryBIO(), ssl.create_default_context()
    with pytest.raises(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=name).do_handshake()
    return outgoing.read()


def test_a_greeting_names_its_host_once_it_is_whole():
    whole = greeting("API.example.org")
    assert (server_name_in(whole), server_name_in(whole[:-1])) == ("api.example.org", None)
    assert server_name_in(greeting("192.0.2.1")) == ""


def test_damaged_greetings_and_packets_raise_nothing():
    rng, whole = random.Random(0), greeting("api.example.org")
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole))] = rng.randrange(128)
        assert isinstance(server_name_in(bytes(damaged)), str | None)
        assert attempt_in(rng.randbytes(rng.randrange(24))) is None


@pytest.mark.parametrize(
    ("name", "matches"),
    [
        ("a.example.org", True),
        ("example.org", False),
        ("a.b.example.org", False),
        ("*.example.org", False),
        ("a/.example.org", False),
    ],
)
def test_a_star_stands_for_one_part_of_a_name(name, matches):
    assert matches_host("*.example.org", name) == matches
