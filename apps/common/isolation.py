import contextlib
import logging
from collections.abc import Iterator

log = logging.getLogger(__name__)


@contextlib.contextmanager
def set_aside_on_error(work: str, **extra: object) -> Iterator[None]:
    """Log an error and go on, so that one bad row or step does not hold up the others."""
    try:
        yield
    except Exception:
        log.exception("Cannot %s", work, extra=extra)
