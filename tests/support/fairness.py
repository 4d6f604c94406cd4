"""What must hold of a cluster with shares once it is at rest. It shares no code with the engine."""

from typing import NamedTuple


class Work(NamedTuple):
    name: str
    project: str
    size: tuple[int, int]  # CPU and memory.
    node: str | None


def _total(works):
    return tuple(sum(it.size[resource] for it in works) for resource in (0, 1))


def used_by(works, project):
    return _total([it for it in works if it.node and it.project == project])


def _fits(works, node, room, size, without=None):
    taken = _total([it for it in works if it.node == node and it != without])
    return all(taken[it] + size[it] <= room[it] for it in (0, 1))


def keeps_its_guarantee(guarantee, before, after):
    return not any(guarantee) or any(
        0 < own < had and has >= own for own, had, has in zip(guarantee, before, after, strict=True)
    )


def violations(nodes, guarantees, works):
    """`nodes` and `guarantees` give CPU and memory, by name."""
    for waiting in (it for it in works if not it.node):
        if any(_fits(works, name, room, waiting.size) for name, room in nodes.items()):
            yield f"room idles while {waiting} waits"
        own, used = guarantees.get(waiting.project, (0, 0)), used_by(works, waiting.project)
        if not any(own) or any(0 < own[it] < used[it] + waiting.size[it] for it in (0, 1)):
            continue
        for other in (it for it in works if it.node and it.project != waiting.project):
            theirs = used_by(works, other.project)
            left = [had - size for had, size in zip(theirs, other.size, strict=True)]
            can_yield = keeps_its_guarantee(guarantees.get(other.project, (0, 0)), theirs, left)
            if can_yield and _fits(works, other.node, nodes[other.node], waiting.size, without=other):
                yield f"{waiting} is denied its guarantee while {other} borrows"


def random_world(rng):
    """Nodes, and for some projects a guarantee and a weight. CPU is in cores, and memory in GiB."""
    nodes = {f"n{it}": (rng.choice([4, 6, 8]), rng.choice([8, 16])) for it in range(rng.randint(1, 3))}
    projects = [f"p{it}" for it in range(rng.randint(2, 4))]
    most = [sum(it[resource] for it in nodes.values()) // len(projects) + 1 for resource in (0, 1)]
    shares = {
        name: (tuple(rng.choice([0, rng.randint(1, it), it]) for it in most), rng.choice([1, 1, 2, 3]))
        for name in projects[: rng.randint(1, len(projects))]
    }
    return nodes, projects, shares


def random_size(rng):
    return rng.choice([1, 1, 2, 3]), rng.choice([1, 1, 2, 4])
