import contextlib
from collections.abc import Iterator


class CommandError(Exception):
    """Ends the command with this message on standard error."""

    def __init__(self, message: str, *, status: int = 1, code: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.code = code  # The API's word for it, if it came from there.


@contextlib.contextmanager
def may_be_gone(tolerated: bool = True) -> Iterator[None]:
    try:
        yield
    except CommandError as error:
        if error.code != "not_found" or not tolerated:
            raise
