"""The files of the `states` storage. Import it only after `django.setup()`."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from django.apps.registry import Apps
from django.core.files.storage import storages
from django.core.files.uploadedfile import TemporaryUploadedFile

from apps.common.errors import Missing, Refusal
from apps.sandboxes.actions import blobs
from apps.sandboxes.models import Blob
from cubeweb.backups.archive import CHUNK, Damaged, Reader, Writer
from cubeweb.cli.errors import CommandError

# What can refer to a file: its kind, the relation, and the field that names it.
USERS = (
    ("sandbox", "sandboxes", "name"),
    ("snapshot", "snapshots", "name"),
    ("template", "template_versions", "template__name"),
    ("sandbox", "results", "sandbox__name"),
)


def referenced(apps: Apps) -> list[str]:
    """Without the layers that only the build cache has."""
    model: Any = apps.get_model("sandboxes", "Blob")
    unused = {it.name: None for it in model._meta.related_objects if it.name != "cached_steps"}
    needed = model.objects.exclude(pk__in=model.objects.filter(**unused))
    return list(needed.order_by("pk").values_list("pk", flat=True))


def _member(digest: str) -> str:
    return f"states/{digest}"


@contextlib.contextmanager
def _failures_explained(what: str) -> Iterator[None]:
    try:
        with blobs.failures_explained(what):
            yield
    except Refusal as error:
        raise CommandError(str(error)) from error


def _contents(digest: str) -> Iterator[bytes]:
    """None, if it is missing."""
    with (
        _failures_explained("give a file back"),
        contextlib.suppress(Missing),
        blobs.open_stored(Blob(pk=digest)) as file,
    ):
        yield from iter(lambda: file.read(CHUNK), b"")


def _users(apps: Apps, digest: str) -> list[str]:
    row = apps.get_model("sandboxes", "Blob").objects.filter(pk=digest)
    relations = {it.name for it in row.model._meta.related_objects}  # An older database has fewer.
    return [
        f"{kind}/{name}"
        for kind, relation, field in USERS
        if relation in relations
        for name in row.values_list(f"{relation}__{field}", flat=True)[:10]
        if name
    ]


def save(archive: Writer, apps: Apps, digests: Sequence[str]) -> None:
    for digest in digests:
        if archive.inherit(_member(digest), digest):
            continue
        if archive.add(_member(digest), _contents(digest)) != digest:
            users = ", ".join(_users(apps, digest)) or "nothing any more"
            raise CommandError(
                f"The store's file {Blob(pk=digest).path} is missing or damaged. It is needed by {users}.\n"
                "Check CUBEWEB_STATE_STORE, put the file back, or delete what needs it. Then try again."
            )


@contextlib.contextmanager
def restored(archive: Reader, digests: Sequence[str]) -> Iterator[None]:
    """If the block fails, those files are removed again that the store did not have before."""
    storage, added = storages["states"], []
    try:
        for digest in digests:
            path = Blob(pk=digest).path
            with TemporaryUploadedFile("blob", None, 0, None) as file:
                with archive.open(_member(digest)) as member:
                    file.size = sum(map(file.write, iter(member.read, b"")))
                if member.seen.hexdigest() != digest:
                    raise Damaged(f"{member.name} has another checksum")
                file.flush()
                with _failures_explained("take a file"):
                    if not storage.exists(path):
                        added.append(path)
                    blobs.write_stored(Blob(pk=digest), file)
        yield
    except BaseException:
        with contextlib.suppress(Exception):  # The store may be what failed. A retry overwrites them.
            for path in added:
                storage.delete(path)
        raise
