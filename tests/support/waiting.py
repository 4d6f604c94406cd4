import time

LONGEST_INTERVAL = 1


def until(condition, seconds=90, interval=None):
    """Wait for a true value and return it. The limit only turns a hang into a failure.

    Unless an interval is given, it asks less often the longer it waits, since asking is work too.
    """
    began = time.monotonic()
    while not (value := condition()):
        if (waited := time.monotonic() - began) > seconds:
            raise AssertionError(f"still false after {seconds} s: {condition.__code__}")
        time.sleep(interval or min(0.05 + waited / 10, LONGEST_INTERVAL))
    return value
