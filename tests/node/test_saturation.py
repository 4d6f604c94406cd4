import os

import pytest

from cubenode.host.saturation import LONGEST_SECONDS, Saturation, Times, Vm, starved, times_of


@pytest.mark.parametrize(
    ("asked", "limit", "counts"),
    [(10, 1000, 0.7), (300, 1000, 0), (10, 300, 0)],
    ids=["beyond its request", "within its request", "held by its limit"],
)
def test_which_vms_count(asked, limit, counts):
    assert starved(Vm(1, asked, limit), Times(running=0.3, waiting=0.7)) == counts


def test_the_kernel_counts_time():
    before = times_of(os.getpid())
    assert before.running > 0
    assert before.waiting > 0


def test_it_holds_until_the_load_has_eased():
    node = Saturation()
    assert [node.update(load, 0, 0) and node.is_reported for load in (1.5, 3)] == [False, True]
    assert (node.update(1.5, 0, 1), node.is_reported) == (False, True)
    assert (node.update(0.5, 0, 2), node.is_reported) == (True, False)


def test_lasting_load_leaves_turns_to_start():
    node, seen = Saturation(), []
    for starts, now in ((0, 0), (0, LONGEST_SECONDS), (0, 500), (1, 501), (1, 501 + LONGEST_SECONDS)):
        node.update(9, starts, now)
        seen.append(node.is_reported)
    assert seen == [True, False, False, True, False]
