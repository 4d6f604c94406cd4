"""Kubernetes quantities, such as `250m`, `1.5Gi` and `12e6`, as exact integers."""

import re
from functools import lru_cache

MAX_QUANTITY = 2**63 - 1
# Both keep the arithmetic below on small numbers, whatever was typed.
_MAX_LENGTH = 100
_MAX_EXPONENT = 1000

_BINARY = {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40, "Pi": 2**50, "Ei": 2**60}
_POWERS_OF_TEN = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BYTE_UNITS = _BINARY | {suffix: 10**power for suffix, power in _POWERS_OF_TEN.items() if power >= 0}
_QUANTITY = re.compile(r"([+-]?)(?=\.?[0-9])([0-9]*)(?:\.([0-9]*))?(?:[eE]([+-]?[0-9]+)|(\s*[A-Za-z]*))")


class QuantityError(ValueError):
    """A value is not a quantity, or not one that makes sense where it stands."""


def parse_cpu(value: object) -> int:
    """Millicores, rounded up."""
    return _round_up(_text(value), 1000)


def parse_bytes(value: object) -> int:
    """Bytes, rounded up."""
    return _round_up(_text(value), 1)


def parse_count(value: object) -> int:
    """A whole number of things."""
    text = _text(value)
    numerator, denominator = _fraction(text)
    if numerator % denominator:
        raise QuantityError(f"{text!r} is not a whole number")
    return _round_up(text, 1)


def format_cpu(millicores: int) -> str:
    return f"{millicores}m" if millicores % 1000 else str(millicores // 1000)


def format_bytes(size: int) -> str:
    """The shortest spelling that parses back to exactly `size`; binary units win a tie."""
    spellings = (f"{size // unit}{suffix}" for suffix, unit in _BYTE_UNITS.items() if size % unit == 0)
    return min(spellings, key=len)


def _text(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise QuantityError("a quantity is a number or text, such as 2, 500m or 1Gi")
    if isinstance(value, int) and abs(value) > MAX_QUANTITY:
        raise QuantityError("the number is too large")
    text = str(value).strip()
    if len(text) > _MAX_LENGTH:
        raise QuantityError(f"a quantity has at most {_MAX_LENGTH} characters")
    return text


@lru_cache(maxsize=4096)
def _round_up(text: str, scale: int) -> int:
    numerator, denominator = _fraction(text)
    amount = -(-numerator * scale // denominator)
    if amount > MAX_QUANTITY:
        raise QuantityError(f"{text!r} is too large")
    return amount


def _fraction(text: str) -> tuple[int, int]:
    match = _QUANTITY.fullmatch(text)
    if not match:
        raise QuantityError(f"{text!r} is not a quantity such as 2, 500m or 1Gi")
    sign, whole, decimals, exponent, suffix = match.groups("")
    if suffix not in _BINARY and suffix not in _POWERS_OF_TEN:
        raise QuantityError(f"{text!r} has an unknown unit; {_unit_advice(text, suffix)}")
    if abs(int(exponent or 0)) > _MAX_EXPONENT:
        raise QuantityError(f"the exponent of {text!r} is out of range")
    digits = int(whole + decimals) * _BINARY.get(suffix, 1)
    if sign == "-" and digits:
        raise QuantityError(f"{text!r} is negative")
    power = int(exponent or 0) + _POWERS_OF_TEN.get(suffix, 0) - len(decimals)
    return digits * 10 ** max(power, 0), 10 ** max(-power, 0)


def _unit_advice(text: str, suffix: str) -> str:
    unit = suffix.strip()
    if unit not in _BINARY and unit not in _POWERS_OF_TEN:
        unit = unit[:1].upper() + "i" if re.fullmatch(r"(?i)[kmgtpe]i?b?", unit) else "?"
    if unit == "?":
        return "use m, k, M, G, T, P, E, Ki, Mi, Gi, Ti, Pi or Ei"
    return f"did you mean {text.removesuffix(suffix)}{unit}?"
