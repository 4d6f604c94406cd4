"""The API's objects as manifests that apply again."""

import json
import re

import yaml

from cubespec.kinds import by_collection
from cubespec.kinds.base import OWN_VERSION as OWN_VERSION
from cubespec.kinds.base import Object as Object
from cubespec.kinds.pod_writing import own_spec
from cubespec.kinds.writing import from_request, manifest_of


def as_manifest(collection: str, item: Object) -> Object:
    """An object that no manifest can make, such as an event, stays as it is."""
    kind = by_collection().get(collection)
    return (kind.writer or from_request)(kind, item) if kind and kind.readers else item


def without_status(collection: str, item: Object) -> Object:
    """For people to edit, and apply again."""
    manifest = as_manifest(collection, item)
    del manifest["status"]
    manifest["metadata"].pop("creationTimestamp", None)
    return dict(json.loads(json.dumps(manifest)))


def request_as_manifest(request: Object) -> Object:
    """Of a sandbox that has a name, and is not made yet."""
    return manifest_of(OWN_VERSION, "Sandbox", request, spec=own_spec(request))


class _Dumper(yaml.SafeDumper):
    """Quotes each text that any version of YAML would read as something else."""

    def ignore_aliases(self, data: object) -> bool:
        return True


def _text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    """Between double quotes, the line breaks that only YAML 1.1 knows are escaped."""
    style = '"' if re.search("[\x85\u2028\u2029]", text) else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _text)
_Dumper.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile(r"^[yYnN]$"), None)
_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^([-+]?[.0-9]+([eE][-+]?[0-9]+)?|0o[0-7]+)$"), None
)


def as_yaml(document: Object) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=120, allow_unicode=True)
