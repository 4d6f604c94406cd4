"""What a pod asks for in all, by Kubernetes' arithmetic."""

from collections import Counter
from dataclasses import dataclass

from cubespec.manifests import known_fields
from cubespec.manifests.field import Field
from cubespec.resources import ASSUMED_REQUESTS, MEMORY, Resources, format_amount, parse_resources


@dataclass(frozen=True, slots=True)
class PodRequests:
    stated: Resources
    # With a default for each container that names no CPU or memory, as scores count it.
    scored: Resources


def read_resources(field: Field) -> Resources:
    resources: Resources = {}
    for name, amount in field.entries().items():
        text = amount.text()
        try:
            parsed = parse_resources({name: text})
        except ValueError as error:
            raise amount.error(str(error).removeprefix(f"{name}: ")) from None
        if parsed.keys() & resources.keys():
            raise amount.error("is given twice, under two names")
        if 0 < parsed.get(MEMORY, 0) < 2**10 and text.endswith("m"):
            amount.warn(f"{text} is thousandths of a byte; did you mean {text[:-1]}Mi?")
        resources |= parsed
    return resources


def read_pod_requests(spec: Field) -> PodRequests:
    containers = [_requests(container["resources"]) for container in spec["containers"]]
    inits = [
        (_requests(container["resources"]), is_sidecar(container)) for container in spec["initContainers"]
    ]
    stated, scored = _peak(containers, inits, {}), _peak(containers, inits, ASSUMED_REQUESTS)

    # For the pod as a whole, a lone limit stands in only for what no container requests.
    explicit = read_resources(spec["resources"]["requests"])
    whole = {name: amount for name, amount in _requests(spec["resources"]).items() if name not in stated}
    overhead = read_resources(spec["overhead"])
    totals = Counter(stated | whole | explicit), Counter(scored | whole | explicit)
    for total in totals:
        total.update(overhead)
    return PodRequests(dict(totals[0]), dict(totals[1]))


def is_sidecar(init_container: Field) -> bool:
    return init_container["restartPolicy"].text() == "Always"


def _requests(resources: Field) -> Resources:
    resources.expect_keys(known_fields.RESOURCES)
    requests, limits = read_resources(resources["requests"]), read_resources(resources["limits"])
    for name, limit in limits.items():
        if requests.get(name, 0) > limit:
            raise resources["requests"][name].error(f"is more than the limit of {format_amount(name, limit)}")
    return limits | requests


def _peak(containers: list[Resources], inits: list[tuple[Resources, bool]], assumed: Resources) -> Resources:
    """The most that runs at once: an init container beside the sidecars before it, or all the rest."""
    running: Counter[str] = Counter()
    peak: Resources = {}
    for requests, sidecar in [*inits, *((requests, True) for requests in containers)]:
        moment = running if sidecar else running.copy()
        moment.update(assumed | requests)
        peak |= {name: max(amount, peak.get(name, 0)) for name, amount in moment.items()}
    return peak
