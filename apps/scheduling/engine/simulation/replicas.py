"""The pods that controllers would add to those that a scenario already has."""

from collections.abc import Iterator
from itertools import count, islice

from cubespec.manifests import MAX_REPLICAS, Pod, Replicated
from cubespec.placement import LabelSelector

_REVISION = "pod-template-hash"


def expand(objects: list[Pod | Replicated]) -> list[tuple[Pod, LabelSelector | None]]:
    """Every unfinished pod, given or missing, with the selector of its set if it is in one."""
    given = [each for each in objects if isinstance(each, Pod)]
    taken = {(pod.namespace, pod.name) for pod in given}
    by_label: dict[tuple[str, ...], list[Pod]] = {}
    for pod in given:
        if not pod.finished and not pod.terminating:
            for key in [(pod.namespace,), *((pod.namespace, *label) for label in pod.labels.items())]:
                by_label.setdefault(key, []).append(pod)

    pods: list[Pod] = []
    siblings: dict[tuple[str, str], LabelSelector] = {}
    for each in objects:
        if isinstance(each, Pod):
            pods += [] if each.finished else [each]
            continue
        keys = [
            (each.namespace,),
            *((each.namespace, *label) for label in each.selector.match_labels.items()),
        ]
        owned = [pod for pod in min((by_label.get(key, []) for key in keys), key=len) if each.owns(pod)]
        missing = max(each.replicas - len(owned), 0)
        if len(pods) + missing > MAX_REPLICAS:
            raise each.spec.source.error(f"a scenario can hold at most {MAX_REPLICAS:,} pods")
        added = list(islice(_new_pods(each, owned, taken), missing))
        siblings |= {(pod.namespace, pod.name): each.selector for pod in owned + added}
        pods += added
    return [(pod, siblings.get((pod.namespace, pod.name))) for pod in pods]


def _new_pods(owner: Replicated, owned: list[Pod], taken: set[tuple[str, str]]) -> Iterator[Pod]:
    labels = dict(owner.labels)
    # They are of the newest revision, which matters to `matchLabelKeys`.
    if revised := [pod for pod in owned if _REVISION in pod.labels]:
        labels[_REVISION] = max(revised, key=lambda pod: pod.created or 0).labels[_REVISION]
    for number in count():
        if (identity := (owner.namespace, f"{owner.name}-{number}")) not in taken:
            taken.add(identity)
            yield Pod(identity[1], owner.namespace, labels, owner.spec, controller=(owner.kind, owner.name))
