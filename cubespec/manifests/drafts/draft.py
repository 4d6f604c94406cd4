"""A request in the making, which remembers where in a file each of its parts came from."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic.alias_generators import to_camel, to_snake

from cubespec.manifests.errors import ManifestError
from cubespec.manifests.field import Field, Location
from cubespec.manifests.objects import Manifest
from cubespec.manifests.requests import read_resources

Model = TypeVar("Model", bound=BaseModel)
Reader = Callable[[Field], object]

NO_MEANING = "has no meaning here, and is ignored"
_KUBECTL_COPY = "kubectl.kubernetes.io/last-applied-configuration"


class Draft:
    def __init__(self, origin: Field) -> None:
        self.data: dict[str, Any] = {}
        self._sources: dict[Location, Field] = {(): origin}

    @classmethod
    def named(cls, manifest: Manifest) -> "Draft":
        draft = cls(manifest.root["spec"] or manifest.root)
        draft.put("name", manifest.metadata["name"], manifest.name)
        return draft

    def put(self, name: str, source: Field, value: object) -> None:
        self.data[name], self._sources[name,] = value, source

    def take(self, name: str, source: Field, read: Reader = Field.text) -> None:
        if source:
            self.put(name, source, read(source))

    def take_each(self, parent: Field, readers: Mapping[str, Reader]) -> None:
        """The fields that a request calls the same, but in snake case."""
        for key, read in readers.items():
            self.take(to_snake(key), parent[key], read)

    def take_metadata(self, metadata: Field) -> None:
        self.take_each(metadata, {"labels": Field.labels, "annotations": Field.texts})
        self.data.get("annotations", {}).pop(_KUBECTL_COPY, None)

    def nest(self, name: str, inner: "Draft") -> None:
        self.data[name] = inner.data
        self._sources |= {(name, *location): source for location, source in inner._sources.items()}

    def list(self, name: str, source: Field, items: Iterable["Draft"]) -> None:
        self.put(name, source, [])
        for index, item in enumerate(items):
            self.data[name].append(item.data)
            self._sources |= {(name, index, *location): it for location, it in item._sources.items()}

    def build(self, model: type[Model]) -> Model:
        try:
            return model.model_validate(self.data)
        except ValidationError as error:
            problem = error.errors()[0]
        source, problem["loc"] = self._nearest(problem["loc"])
        if problem["type"] == "missing":
            problem["loc"] = tuple(to_camel(str(step)) for step in problem["loc"])
        elif not problem["loc"]:
            for name in sorted(model.model_fields, key=len, reverse=True):  # One may begin with another.
                problem["msg"] = problem["msg"].replace(f" {name}", f" {to_camel(name)}")
        raise source.translate(problem)

    def blame(self, path: str, problem: str) -> ManifestError:
        """An error about a part of the request, named as the API names it."""
        source, rest = self._nearest(tuple(path.split(".")))
        inner = source.descend((".".join(map(str, rest)),))
        return (inner or source).error(problem)

    def _nearest(self, location: Location) -> tuple[Field, Location]:
        length = max(size for size in range(len(location) + 1) if location[:size] in self._sources)
        return self._sources[location[:length]], location[length:]


def shaped(annotation: object) -> Reader:
    return lambda field: field.model(annotation)


def quantities(field: Field) -> dict[str, str]:
    read_resources(field)  # For errors that name the line of the amount.
    return {name: amount.text() for name, amount in field.entries().items()}


def ignore(parent: Field, keys: str, why: str = NO_MEANING) -> None:
    for key in keys.split():
        if parent[key].is_set:
            parent[key].warn(why)


def refuse(parent: Field, reasons: Mapping[str, str]) -> None:
    """Each reason is under the keys that it holds for."""
    for keys, why in reasons.items():
        for key in keys.split():
            if parent[key].is_set:
                raise parent[key].error(f"is not supported: {why}")
