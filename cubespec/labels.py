"""Names, labels and label selectors, by Kubernetes' rules."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from cubespec.limits import OverLimit, error_for

HOSTNAME = "kubernetes.io/hostname"
ARCH = "kubernetes.io/arch"
OS = "kubernetes.io/os"
ON_EVICTION = "cubeweb/on-eviction"  # An annotation, for manifests that Kubernetes must take too.
PRIVATE_NETWORK = "cubeweb/private-network"  # Likewise.
IDLE_AFTER = "cubeweb/idle-after"
# The fields of a sandbox that an annotation or the SDK's metadata sets, and that a Pod has no place for.
ANNOTATED = {
    "idle_after": IDLE_AFTER,
    "on_idle": "cubeweb/on-idle",
    "checkpoint_every": "cubeweb/checkpoint-every",
    "outputs": "cubeweb/outputs",
}
GANG = "cubeweb/gang"
JOB_NAME, OLD_JOB_NAME = "batch.kubernetes.io/job-name", "job-name"
JOB_INDEX = "batch.kubernetes.io/job-completion-index"
TEMPLATE_HASH = "pod-template-hash"  # The same for the replicas of one revision of one deployment.
ZONE = "topology.kubernetes.io/zone"

MAX_LABELS = 256
MAX_SELECTOR_LENGTH = 4096

_SUBDOMAIN = re.compile(r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?(?:\.[a-z0-9](?:[-a-z0-9]*[a-z0-9])?)*")
_WORD = re.compile(r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_WORD_RULE = "at most 63 letters, digits, '-', '_' or '.', starting and ending with a letter or digit"
_INTEGER = re.compile(r"[+-]?[0-9]{1,63}")

_TOKEN = r"[^\s!=<>(),]"
_CLAUSE = re.compile(
    rf"""\s*(?: !\s*(?P<absent>{_TOKEN}++)
              | (?P<key>{_TOKEN}++)
                (?: \s*(?P<sign>==|!=|=|<|>)\s*+(?P<value>{_TOKEN}*+)
                  | \s+(?P<word>in|notin)\s*\((?P<values>[^()]*)\) )?
         )\s*+(?P<end>,|\Z)""",
    re.VERBOSE,
)
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn", ">": "Gt", "<": "Lt"}


class Requirement(NamedTuple):
    """One condition on one label. The operator is In, NotIn, Exists, DoesNotExist, Gt or Lt."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.accepts(labels.get(self.key))

    def accepts(self, value: str | None) -> bool:
        """Whether a label with this value (None when absent) meets the condition."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt":
                number = as_integer(value)
                bound = as_integer(self.values[0]) if len(self.values) == 1 else None
                if number is None or bound is None:
                    return False
                return number > bound if self.operator == "Gt" else number < bound
        raise ValueError(f"unknown operator {self.operator!r}")

    def __str__(self) -> str:
        if self.operator in ("Exists", "DoesNotExist"):
            return self.key if self.operator == "Exists" else f"!{self.key}"
        if len(self.values) == 1:
            sign = {"In": "=", "NotIn": "!=", "Gt": ">", "Lt": "<"}[self.operator]
            return f"{self.key}{sign}{self.values[0]}"
        return f"{self.key} {self.operator.lower()} ({','.join(self.values)})"


def as_integer(text: str | None) -> int | None:
    """The 64-bit integer that a label value spells, if it spells one."""
    if text is None or not _INTEGER.fullmatch(text):
        return None
    return int(text) if -(2**63) <= int(text) < 2**63 else None


def validate_name(text: object) -> str:
    """Return `text` if it is a DNS-1123 subdomain, as the name of an object must be."""
    if not isinstance(text, str) or len(text) > 253 or not _SUBDOMAIN.fullmatch(text):
        raise error_for(text, 253)(
            f"{_quote(text)} is not a valid name: use at most 253 lower-case letters, digits, '-' or '.', "
            "starting and ending with a letter or digit"
        )
    return text


def validate_key(key: object) -> str:
    if not isinstance(key, str):
        raise ValueError(f"the key {_quote(key)} must be text")
    prefix, slash, name = key.rpartition("/")
    if slash and (len(prefix) > 253 or not _SUBDOMAIN.fullmatch(prefix)):
        raise error_for(prefix, 253)(
            f"{_quote(key)} is not a valid key: the part before '/' must be a lower-case domain"
        )
    if not _WORD.fullmatch(name):
        raise error_for(name, 63)(f"{_quote(key)} is not a valid key: use {_WORD_RULE}")
    return key


def validate_value(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(f"the value {_quote(value)} must be text: put it in quotes")
    if value and not _WORD.fullmatch(value):
        raise error_for(value, 63)(f"{_quote(value)} is not a valid value: use {_WORD_RULE}")
    return value


def validate_labels(mapping: object) -> dict[str, str]:
    """Return a copy of `mapping` if every key and value is valid."""
    if not isinstance(mapping, Mapping):
        raise ValueError('labels are a mapping, such as {"app": "web"}')
    if len(mapping) > MAX_LABELS:
        raise OverLimit(f"at most {MAX_LABELS} labels are allowed")
    for key, value in mapping.items():
        validate_key(key)
        try:
            validate_value(value)
        except ValueError as error:
            raise type(error)(f"label {key}: {error}") from None
    return dict(mapping)


def parse_selector(text: str) -> tuple[Requirement, ...]:
    """Parse kubectl's `-l` syntax: `app=web,tier in (a,b),!canary`. Blank text selects everything."""
    if len(text) > MAX_SELECTOR_LENGTH:
        raise OverLimit(f"a selector has at most {MAX_SELECTOR_LENGTH} characters")
    requirements = []
    position, more = 0, bool(text.strip())
    while more:
        clause = _CLAUSE.match(text, position)
        if not clause:
            where = _quote(text[position:]) if text[position:].strip() else "its end"
            raise ValueError(
                f"cannot read the selector at {where}: write key=value, key!=value, key in (a,b), "
                "key notin (a,b), key>1, key<1, key or !key, joined by commas"
            )
        requirements.append(_requirement(clause))
        position, more = clause.end(), bool(clause["end"])
    return tuple(requirements)


def _requirement(clause: re.Match[str]) -> Requirement:
    if clause["absent"]:
        return Requirement(validate_key(clause["absent"]), "DoesNotExist")
    key = validate_key(clause["key"])
    if not clause["sign"] and not clause["word"]:
        return Requirement(key, "Exists")
    operator = _OPERATORS[clause["sign"] or clause["word"]]
    listed = [clause["value"]] if clause["sign"] else clause["values"].split(",")
    values = tuple(sorted({validate_value(value.strip()) for value in listed}))
    if operator in ("Gt", "Lt") and as_integer(values[0]) is None:
        raise ValueError(f"{key}{clause['sign']} needs an integer, not {values[0]!r}")
    return Requirement(key, operator, values)


def _quote(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."
