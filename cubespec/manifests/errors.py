"""The error that every reader of manifests raises."""

from cubespec.limits import OverLimit


class ManifestError(ValueError):
    """Reads `file:line: field: what is wrong`."""

    def __init__(self, problem: str, file: str, line: int | None = None, field: str = "") -> None:
        self.problem, self.file, self.line, self.field = problem, file, line, field
        place = f"{file}:{line}" if line else file
        super().__init__(": ".join(part for part in (place, field, problem) if part))


class ManifestTooLarge(ManifestError, OverLimit):
    pass
