"""Cron schedules, as a Kubernetes CronJob has them."""

import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from cubespec.durations import parse_duration
from cubespec.placement.base import resembling

SECOND = timedelta(seconds=1)
MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
FORM = 'write minute, hour, day, month and weekday, as in "30 2 * * 1-5"'


def valid_zone(name: str) -> str:
    if name not in (known := available_timezones() - {"localtime"}):
        meant = resembling(name, known, 0.7)
        raise ValueError(
            f"{name[:80]!r} is not a time zone; "
            + (f"did you mean {meant}?" if meant else "use one such as Europe/Berlin")
        )
    return name


def valid_schedule(text: str) -> str:
    if "TZ=" in text:
        raise ValueError("give the zone apart from the schedule, as its time zone")
    now = datetime.now(UTC)
    if Schedule(text, "UTC", now).after(now) is None:
        raise ValueError("it never comes")
    return text


class Schedule:
    def __init__(self, text: str, zone: str, origin: datetime) -> None:
        """`@every` counts from `origin`."""
        self._zone, self._origin = ZoneInfo(zone), origin.replace(microsecond=0)
        self._interval, self._fields = None, MACROS.get(text.strip().lower(), text.replace("?", "*"))
        if match := re.fullmatch(r"\s*@every\s+(\S+)\s*", text):
            if not 60 <= (seconds := parse_duration(match[1])) <= 366 * 86400:
                raise ValueError("@every takes from a minute to a year")
            self._interval = timedelta(seconds=seconds)
        elif len(self._fields.split()) != 5:
            raise ValueError(FORM)

    def _step(self, moment: datetime, *, reverse: bool) -> datetime | None:
        try:
            times = CronSim(self._fields, moment.astimezone(self._zone), reverse=reverse)
        except CronSimError as error:
            raise ValueError(f"{str(error).lower()}; {FORM}") from None
        # In the hour that repeats in autumn, its first answer may lie on the wrong side.
        in_utc = (it.astimezone(UTC) for it in times)
        return next((it for it in in_utc if (it < moment if reverse else it > moment)), None)

    def after(self, moment: datetime) -> datetime | None:
        if self._interval:
            return self._origin + ((moment - self._origin) // self._interval + 1) * self._interval
        return self._step(moment, reverse=False)

    def last_until(self, moment: datetime) -> datetime | None:
        """The newest time that is not after this one."""
        if self._interval:
            return self._origin + (moment - self._origin) // self._interval * self._interval
        return self._step(moment.replace(microsecond=0) + SECOND, reverse=True)
