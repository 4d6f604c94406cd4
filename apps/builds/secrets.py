"""The secrets that one step of a build takes."""

import re
from collections.abc import Iterable

from apps.builds.errors import BuildError
from apps.sandboxes.models import Build
from apps.secrets.values import Catalog, Lacking
from cubespec.sources import Reference

SHORTEST_HIDDEN = 4


def read(build: Build, secret: str) -> bytes:
    name, _, key = secret.partition("/")
    if not (project_id := build.version.template.project_id):
        raise BuildError("A shared template belongs to no project, and so can take no secret.")
    try:
        return Catalog(project_id, {Reference("Secret", name)}).one_value(name, key or None)
    except Lacking as problem:
        raise BuildError(str(problem)) from None


class Redaction:
    """Keeps each line of some values out of a step's output, however that is cut into pieces."""

    def __init__(self, values: Iterable[bytes]) -> None:
        lines = {it.strip() for value in values for it in value.decode(errors="replace").splitlines()}
        hidden = sorted((it for it in lines if len(it) >= SHORTEST_HIDDEN), key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, hidden))) if hidden else None
        self._longest, self._held = len(hidden[0]) if hidden else 0, ""

    def __call__(self, text: str, *, is_last: bool = False) -> str:
        if not self._pattern:
            return text
        text = self._held + text
        end = len(text) if is_last else max(text.rfind("\n") + 1, len(text) - self._longest)
        end = max([end, *(it.end() for it in self._pattern.finditer(text) if it.start() < end)])
        self._held = text[end:]
        return self._pattern.sub("***", text[:end])
