import time


def until(condition, seconds=90, interval=0.05):
    """Wait for a true value and return it. The limit only turns a hang into a failure."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"still false after {seconds} s: {condition.__code__}")
        time.sleep(interval)
    return value
