"""The times that bound a list or a report."""

from datetime import UTC, datetime, timedelta

from cubespec.durations import parse_duration

EXAMPLES = "a time ago such as 7d or 90m, a date such as 2027-01-31, or a time such as 2027-01-31T09:00:00Z"
YEARS = range(1970, 9000)


def parse_moment(text: str) -> datetime:
    """A date or a time with no zone is in UTC."""
    try:
        if "-" in text:
            # A `+` in a query arrives as a space.
            day, time = text[:11], text[11:].replace(" ", "+")
            moment = datetime.fromisoformat(day + time)
            moment = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).astimezone(UTC)
        elif text[-1:].isalpha():
            moment = datetime.now(UTC) - timedelta(seconds=parse_duration(text))
        else:
            raise ValueError
        if moment.year in YEARS:
            return moment
    except (ValueError, OverflowError):
        pass
    raise ValueError(f"give {EXAMPLES}")
