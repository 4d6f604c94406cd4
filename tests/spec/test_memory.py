import psutil

from cubespec import memory

PIECE = 50_000  # Too small for a mapping of its own, which freeing would give back anyway.


def test_memory_in_dead_cycles_and_in_gaps_of_the_heap_goes_back_to_the_system():
    memory.release_unused()
    cycle = [b"x" * (PIECE + it) for it in range(2000)]
    kept = cycle[49::50]
    cycle.append(cycle)
    before = psutil.Process().memory_info().rss
    del cycle
    memory.release_unused()
    assert before - psutil.Process().memory_info().rss > 1500 * PIECE
    assert all(it == b"x" * len(it) for it in kept)
