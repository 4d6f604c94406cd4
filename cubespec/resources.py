"""Named amounts of CPU, memory, disk, sandbox slots and extended resources."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from cubespec.labels import validate_key
from cubespec.limits import OverLimit
from cubespec.quantity import format_bytes, format_cpu, parse_bytes, parse_count, parse_cpu

CPU = "cpu"
MEMORY = "memory"
DISK = "ephemeral-storage"
PODS = "pods"
STANDARD = (CPU, MEMORY, DISK, PODS)
MAX_RESOURCES = 64

# Millicores for CPU, bytes for memory and disk, counts for the rest.
Resources = dict[str, int]

# What Kubernetes' scores assume of a container that does not say.
ASSUMED_REQUESTS = {CPU: 100, MEMORY: 200 * 2**20}

_HUGE_PAGES = "hugepages-"
_COMMON_SLIPS = {"mem": MEMORY, "ram": MEMORY, "cores": CPU, "storage": DISK, "gpu": "nvidia.com/gpu"}


def parse_resources(mapping: Mapping[str, Any], *, new_sandbox: bool = False) -> Resources:
    """Parse `{"cpu": "500m", ...}`.

    `new_sandbox` also refuses what Kubernetes accepts but nobody means, such as `512m` of memory.
    """
    if not isinstance(mapping, Mapping):
        raise ValueError('resources are a mapping, such as {"cpu": "500m", "memory": "1Gi"}')
    if len(mapping) > MAX_RESOURCES:
        raise OverLimit(f"at most {MAX_RESOURCES} resources can be listed")
    resources: Resources = {}
    for spelling, value in mapping.items():
        if value is None:  # As in Kubernetes, null means "not set".
            continue
        name = resource_name(spelling)
        if name in resources:
            raise ValueError(f"disk and {DISK} are the same resource: give one")
        try:
            resources[name] = _parse_amount(name, value)
            if new_sandbox:
                _refuse_slips(name, str(value).strip())
        except ValueError as error:
            raise type(error)(f"{spelling}: {error}") from None
    return resources


def format_resources(resources: Mapping[str, int]) -> dict[str, str]:
    return {name: format_amount(name, amount) for name, amount in resources.items()}


def format_amount(name: str, amount: int) -> str:
    if name == CPU:
        return format_cpu(amount)
    return format_bytes(amount) if is_bytes(name) else str(amount)


def is_bytes(name: str) -> bool:
    return name in (MEMORY, DISK) or name.startswith(_HUGE_PAGES)


def resource_name(spelling: object) -> str:
    """The canonical name of a resource; ValueError if there is none."""
    if spelling == "disk":
        return DISK
    if spelling in STANDARD:
        return str(spelling)
    try:
        name = validate_key(spelling)
    except ValueError as error:
        raise ValueError(f"resource name: {error}") from None
    if "/" in name or name.startswith((_HUGE_PAGES, "attachable-volumes-")):
        return name
    close = get_close_matches(name.lower(), [*STANDARD, "disk", *_COMMON_SLIPS], n=1)
    if close:
        raise ValueError(f"unknown resource {name!r}; did you mean {_COMMON_SLIPS.get(close[0], close[0])}?")
    raise ValueError(
        f"unknown resource {name!r}; an extended resource has a domain, as in example.com/{name}"
    )


def _parse_amount(name: str, value: object) -> int:
    if name == CPU:
        return parse_cpu(value)
    return parse_bytes(value) if is_bytes(name) else parse_count(value)


def _refuse_slips(name: str, text: str) -> None:
    if name == PODS:
        raise ValueError("only a node has this resource; a sandbox always takes one")
    if is_bytes(name) and text.endswith(("m", "u", "n")):
        raise ValueError(f"{text!r} counts fractions of a byte; did you mean {text[:-1]}Mi?")
