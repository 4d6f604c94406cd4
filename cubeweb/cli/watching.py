"""Follows a list's changes, also across a restart of the control plane."""

import json
import sys
import time
from collections.abc import Iterator
from typing import Any

from cubeweb.cli.client import Client, Object
from cubeweb.cli.errors import CommandError
from cubeweb.cli.kinds import Kind

RETRY_SECONDS = 1
PASSING = ("unreachable", "unavailable", "")  # The last is a proxy's answer.


def identity(item: Object) -> tuple[Any, ...]:
    return tuple(item.get(name) for name in ("id", "name", "project", "registry", "username"))


def _lines(client: Client, kind: Kind, query: dict[str, Any]) -> Iterator[Object]:
    with client.stream("GET", f"{kind.collection}/", watch=True, **query) as response:
        for line in map(json.loads, response.iter_lines()):
            if line["type"] == "ERROR":
                raise CommandError(line["message"], code=line["code"])
            yield line


def changes(
    client: Client, kind: Kind, query: dict[str, Any], listed: list[Object]
) -> Iterator[tuple[Object | None, Object | None]]:
    """Each is an object before and after. None says that it did not exist, or does no longer."""
    known, is_connected = {identity(it): it for it in listed}, True
    while True:
        unseen = set() if kind.is_log else set(known)
        try:
            for line in _lines(client, kind, query):
                is_connected = True
                if line["type"] == "BOOKMARK":
                    while unseen:
                        yield known.pop(unseen.pop()), None
                    continue
                unseen.discard(key := identity(line["object"]))
                if line["type"] == "DELETED":
                    yield known.pop(key, None), None
                else:
                    before, known[key] = known.get(key), line["object"]
                    yield before, known[key]
        except CommandError as error:
            if error.code not in PASSING:
                raise
            if is_connected:
                print(f"{error} Trying again.", file=sys.stderr)
            is_connected = False
        time.sleep(RETRY_SECONDS)
