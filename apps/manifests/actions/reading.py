"""From files to checked requests. It needs no database, so it holds no lock however long it takes."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from apps.common.errors import Refusal, TooLarge
from cubespec.kinds import by_manifest_kind
from cubespec.kinds.base import Kind
from cubespec.limits import OverLimit
from cubespec.manifests import Manifest, ManifestError, read_manifests
from cubespec.manifests.drafts import Draft
from cubespec.manifests.kinds import stage_of

MAX_OBJECTS = 1000
MAX_PROBLEMS = 20


@dataclass(frozen=True)
class Step:
    manifest: Manifest
    stage: int
    kind: Kind
    draft: Draft
    request: Any


class Problems:
    """Gathers errors, so that one answer names them all."""

    def __init__(self) -> None:
        self._errors: list[ManifestError] = []
        self._first = Refusal("")

    def add(self, error: ManifestError, cause: Refusal | None = None) -> None:
        cause = cause or (TooLarge({}) if isinstance(error, OverLimit) else None)
        if cause and not self._errors:
            self._first = cause
        self._errors.append(error)
        if len(self._errors) == MAX_PROBLEMS:
            self.raise_any()

    @contextmanager
    def gathering(self) -> Iterator[None]:
        try:
            yield
        except ManifestError as error:
            self.add(error)

    def raise_any(self) -> None:
        if self._errors:
            message = "\n".join(map(str, self._errors))
            refusal = Refusal(message, code=self._first.code, status=self._first.status)
            refusal.fields = {str(it).removesuffix(f": {it.problem}"): it.problem for it in self._errors}
            raise refusal


def read_steps(
    files: Iterable[tuple[str, bytes]], warnings: list[str], *, project: str, only_there: bool
) -> list[Step]:
    """`project` is for the objects that name none. With `only_there`, none may name another."""
    problems, manifests, steps = Problems(), [], []
    for name, data in files:
        with problems.gathering():
            manifests += read_manifests(data, name, warnings)
        if len(manifests) > MAX_OBJECTS:
            raise Refusal(
                f"At most {MAX_OBJECTS} objects can be applied at once.", code="too_large", status=413
            )
    for manifest in manifests:
        with problems.gathering():
            if (stage := stage_of(manifest)) is not None:
                steps.append(_step(manifest, stage, project, only_there))
    problems.raise_any()
    if not manifests:
        raise Refusal("There are no objects to apply.")
    return steps


def _step(manifest: Manifest, stage: int, project: str, only_there: bool) -> Step:
    kind, namespace = by_manifest_kind()[manifest.kind], manifest.metadata["namespace"]
    draft = kind.draft(manifest)
    if kind.in_project and namespace.text():
        if only_there and manifest.namespace != project:
            raise namespace.error(f"is {manifest.namespace}, but project {project} was asked for")
        draft.put("project", namespace, manifest.namespace)
    elif kind.in_project:
        draft.put("project", namespace, project)
    return Step(manifest, stage, kind, draft, draft.build(kind.request_model))
