"""Decides when the layers of a VM's disk are merged. Each save leaves one."""

from collections.abc import Sequence

USUAL_LAYERS, MOST_LAYERS = 5, 16
SLACK_BYTES = 32 << 20  # Below this, what is dead is not worth a merge.


def may_be_mostly_dead(sizes: Sequence[int]) -> bool:
    """Whether it is worth asking the guest how much of its disk it uses. The last size is the top's."""
    return sum(sizes) > SLACK_BYTES


def is_mostly_dead(sizes: Sequence[int], used: int) -> bool:
    return sum(sizes) > 2 * used + SLACK_BYTES


def layers_to_keep(sizes: Sequence[int]) -> int:
    """How many of the lowest stay, while the others are merged into the top.

    A layer is merged only with at least half as much that is newer, so no byte is copied often.
    """
    if (kept := len(sizes) - 1) < USUAL_LAYERS:
        return kept
    while kept and sizes[kept - 1] <= 2 * sum(sizes[kept:]):
        kept -= 1
    return kept if kept < MOST_LAYERS else 0
