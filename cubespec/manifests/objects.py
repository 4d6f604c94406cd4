"""From the bytes of a file to the Kubernetes objects in it."""

from collections.abc import Iterator
from dataclasses import dataclass

from cubespec.labels import validate_name
from cubespec.manifests import known_fields
from cubespec.manifests.encoding import decode
from cubespec.manifests.errors import ManifestTooLarge
from cubespec.manifests.field import Field
from cubespec.manifests.tree import parse

MAX_BYTES = 8 * 2**20


@dataclass(frozen=True, slots=True)
class Manifest:
    """One object of any kind. The readers for each kind take it from here."""

    kind: str
    root: Field

    @property
    def metadata(self) -> Field:
        return self.root["metadata"]

    @property
    def name(self) -> str:
        return self.metadata["name"].parsed(validate_name)

    @property
    def namespace(self) -> str:
        field = self.metadata["namespace"]
        return field.parsed(validate_name) if field.text() else "default"

    @property
    def labels(self) -> dict[str, str]:
        return self.metadata["labels"].labels()

    @property
    def controller(self) -> tuple[str, str] | None:
        """The kind and name of the object that manages this one."""
        for owner in self.metadata["ownerReferences"]:
            if owner["controller"].boolean():
                return owner["kind"].text(), owner["name"].text()
        return None

    def spec(self, known: frozenset[str]) -> Field:
        self.expect_keys(known_fields.OBJECT)
        return self.root["spec"].expect_keys(known)

    def expect_keys(self, known: frozenset[str]) -> None:
        self.root.expect_keys(known)
        self.metadata.expect_keys(known_fields.METADATA)


def read_manifests(
    data: bytes, file: str, warnings: list[str] | None = None, *, max_bytes: int = MAX_BYTES
) -> list[Manifest]:
    """The objects of a YAML or JSON file, with lists flattened. Reading them later adds to `warnings`."""
    if len(data) > max_bytes:
        raise ManifestTooLarge(f"the file is larger than the limit of {max_bytes / 2**20:g} MiB", file)
    warnings = [] if warnings is None else warnings
    roots = [Field(document, file, 1, "", warnings) for document in parse(decode(data, file), file)]
    return [manifest for root in roots for manifest in _flatten(root, "")]


def _flatten(field: Field, implied_kind: str) -> Iterator[Manifest]:
    if field.is_list:
        for item in filter(None, field):
            yield from _flatten(item.as_root(), implied_kind)
        return
    if not field.entries():
        return
    # The items of a PodList, as the API server sends it, do not repeat their kind.
    kind = field["kind"].text(implied_kind)
    if not kind:
        field.expect_keys(known_fields.OBJECT)
        raise field["kind"].error("is required")
    if not (kind.isascii() and kind.isalnum()):
        raise field["kind"].error(f"{kind[:80]!r} is not a kind: use only ASCII letters and digits")
    if kind.endswith("List") and "spec" not in field.entries():
        items = field.expect_keys(known_fields.LIST)["items"]
        for item in filter(None, items):
            yield from _flatten(item.as_root(), kind.removesuffix("List"))
    else:
        yield Manifest(kind, field)
