"""Linux's signals, by name and in words."""

import re
import signal

LAST_SIGNAL = 64


def parse_signal(text: str) -> int:
    """As a Dockerfile's STOPSIGNAL spells it: `SIGQUIT`, `quit`, `3` or `SIGRTMIN+3`."""
    if parts := re.fullmatch(r"([0-9]{1,2})|(?:SIG)?([A-Z][A-Z0-9]*)([+-][0-9]{1,2})?", text.strip().upper()):
        named = signal.Signals.__members__.get(f"SIG{parts[2]}")
        may_count = parts[2] in ("RTMIN", "RTMAX") or not parts[3]
        number = int(parts[1]) if parts[1] else named + int(parts[3] or 0) if named and may_count else 0
        if 1 <= number <= LAST_SIGNAL:
            return number
    raise ValueError(f"{text[:40]!r} is not a signal, such as SIGTERM or 15")


def cause_of_death(number: int | None, *, out_of_memory: bool = False) -> str:
    """Such as "illegal instruction (SIGILL)". Empty if no signal ended the process."""
    if out_of_memory:
        return "out of memory"
    if number is None:
        return ""
    if number not in list(signal.Signals):
        return f"signal {number}"
    return f"{str(signal.strsignal(number)).lower()} ({signal.Signals(number).name})"
