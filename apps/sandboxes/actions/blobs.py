"""Saved state and images, in Django's `states` storage. Each is named by its SHA-256, and may be shared."""

import asyncio
import contextlib
import hashlib
import shutil
from collections.abc import AsyncIterator, Collection, Iterator
from datetime import UTC, datetime, timedelta
from typing import IO, Any

from django.conf import settings
from django.core.files import File
from django.core.files.storage import storages
from django.core.files.uploadedfile import TemporaryUploadedFile
from django.db import DatabaseError, transaction
from django.db.models import Count, Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from apps.common.database import release
from apps.common.encryption import keys
from apps.common.errors import Missing, Refusal
from apps.sandboxes.models import Blob, Sandbox, TemplateVersion, Upload
from apps.sandboxes.states import State
from cubespec.encryption import CHUNK, MAGIC, UnknownKey
from cubespec.quantity import format_bytes

# Longer than a pause may take, since its files are stored before anything refers to them.
UNUSED_FOR = timedelta(minutes=15)
TRUSTED_FOR = timedelta(minutes=10)
TRUSTED_IN_USE_FOR = timedelta(days=1)  # A pause must not read all that it shares with the one before.
LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)
BATCH = 500
LARGEST_IMAGE = 32 << 30


@contextlib.contextmanager
def failures_explained(what: str) -> Iterator[None]:
    """Each kind of storage has errors of its own."""
    try:
        yield
    except (Refusal, DatabaseError):
        raise
    except Exception as error:
        why = getattr(error, "strerror", None) or error
        raise Refusal(f"The store cannot {what}: {why}", code="store_failed", status=503) from error


def _open(blob: Blob) -> IO[bytes]:
    try:
        file: IO[bytes] = storages["states"].open(blob.path)
        file.seek(0)  # A remote file is fetched now, so that a failure comes before the answer begins.
    except FileNotFoundError:
        raise Missing(f"The saved state is damaged: its part {blob.pk[:12]} is missing.") from None
    return file


def open_stored(blob: Blob) -> IO[bytes]:
    """An encrypted file begins with its digest, which no plain file can, so a store may hold both."""
    file = _open(blob)
    try:
        return keys().reader(file, blob.pk)
    except UnknownKey:
        file.close()
        raise


def write_stored(blob: Blob, file: File[Any]) -> None:
    if not settings.ENCRYPTS_STORE:
        storages["states"].save(blob.path, file)
        return
    with TemporaryUploadedFile("blob", None, 0, None) as draft:
        with keys().writer(draft, blob.pk) as encrypting:
            encrypting.writelines(file.chunks(CHUNK))
        draft.size = draft.tell()
        draft.flush()
        storages["states"].save(blob.path, draft)


def reencrypt(blob: Blob) -> bool:
    """Write a file again as the settings now ask, unless it is like that. Returns whether it did."""
    header, encrypted = keys().header(blob.pk), MAGIC + blob.pk.encode()
    with _open(blob) as file:
        start = file.read(len(header))
        if start == header if settings.ENCRYPTS_STORE else not start.startswith(encrypted):
            return False
        with TemporaryUploadedFile("blob", None, 0, None) as plain:
            shutil.copyfileobj(contents := keys().reader(file, blob.pk), plain, CHUNK)
            contents.close()
            plain.size = plain.tell()
            if _hash_of(plain).hexdigest() != blob.pk:
                raise Refusal("It is damaged.")
            write_stored(blob, plain)
    return True


def _hash_of(file: File[Any]) -> "hashlib._Hash":
    seen = hashlib.sha256()
    for chunk in file.chunks(1 << 20):
        seen.update(chunk)
    return seen


def keep_if_stored(digest: str) -> bool:
    """Whether the store has it whole, in which case it stays for the pause that asks.

    A VM is destroyed on the strength of this answer, so a file that has lain for a while is read again.
    """
    storage, row, now = storages["states"], Blob.objects.filter(pk=digest), timezone.now()
    if not row.update(used_at=now) or not storage.exists((blob := row.get()).path):
        return False
    if blob.verified_at and now - blob.verified_at < TRUSTED_FOR:
        return True
    return _verify(blob)


def _verify(blob: Blob) -> bool:
    release()
    seen, now = hashlib.sha256(), timezone.now()
    with contextlib.suppress(UnknownKey), open_stored(blob) as file:
        seen = _hash_of(File(file))
    Blob.objects.filter(pk=blob.pk).update(verified_at=now if seen.hexdigest() == blob.pk else None)
    return seen.hexdigest() == blob.pk


def check_ahead() -> None:
    """Check the files that a pause is likely to share, so that no stopped VM has to wait for that."""
    ageing = Blob.objects.filter(verified_at__lt=timezone.now() - TRUSTED_IN_USE_FOR / 2).order_by(
        "verified_at"
    )
    running = Sandbox.objects.filter(state=State.RUNNING).order_by()
    of_running = Sandbox.blobs.through.objects.filter(sandbox__in=running).values("blob")
    images = TemplateVersion.blobs.through.objects.filter(
        templateversion__in=running.values("template_version")
    )
    shared = Blob.objects.annotate(users=Count("sandboxes")).filter(users__gt=1)
    likely = Q(pk__in=of_running) | Q(pk__in=images.values("blob")) | Q(pk__in=shared.values("pk"))
    for blob in list(ageing.filter(likely)[:BATCH]):
        try:
            _verify(blob)
        except Missing:
            Blob.objects.filter(pk=blob.pk).update(verified_at=None)


def missing_among(digests: Collection[str], own: Collection[str]) -> list[str]:
    """Those that the store lacks. It keeps the others for the pause that asks. Its sandbox has `own`."""
    rows = Blob.objects.filter(pk__in=digests, verified_at__gt=timezone.now() - TRUSTED_IN_USE_FOR)
    for digest in (others := set(digests) - set(own)):  # One at a time, against deadlocks with other pauses.
        Blob.objects.filter(pk=digest).update(used_at=timezone.now())
    in_use = rows.exclude(pk__in=unreferenced().filter(pk__in=others)) if others else rows
    trusted = {it.pk for it in in_use if storages["states"].exists(it.path)}
    return [it for it in digests if it not in trusted and not keep_if_stored(it)]


async def receive(chunks: AsyncIterator[bytes], file: File[Any], most: int) -> str:
    """Append to the file, and return the digest of all that it then holds."""
    seen = await asyncio.to_thread(_hash_of, file) if file.size else hashlib.sha256()
    async for chunk in chunks:
        seen.update(chunk)
        file.size += file.write(chunk)
        if file.size > most:
            raise Refusal(
                f"It is larger than the limit of {format_bytes(most)}.", code="too_large", status=413
            )
    file.flush()
    return seen.hexdigest()


def store(digest: str, file: File[Any]) -> None:
    blob = Blob(pk=digest, size=file.size or 0)
    # First, so that pruning finds the file whatever happens next. Another pause may be relying on the row.
    Blob.objects.update_or_create(pk=digest, defaults={"size": blob.size, "used_at": blob.used_at})
    release()
    write_stored(blob, file)
    Blob.objects.filter(pk=digest).update(verified_at=timezone.now())


def doubt(blobs: QuerySet[Blob]) -> None:
    """Have these files checked again at their next use. A pause that already relies on one goes on."""
    blobs.exclude(verified_at=None).update(verified_at=LONG_AGO)


def unreferenced() -> QuerySet[Blob]:
    return Blob.objects.filter(
        sandboxes=None, snapshots=None, template_versions=None, cached_steps=None, results=None
    )


def prune_blobs(only: Collection[str] = ()) -> None:
    long_ago = timezone.now() - UNUSED_FOR
    unused = unreferenced().filter(used_at__lt=long_ago)
    if only:
        unused = unused.filter(pk__in=only)
    else:
        in_recipe = TemplateVersion.objects.filter(
            template__project=OuterRef("project"), blobs=OuterRef("blob")
        )
        Upload.objects.filter(~Exists(in_recipe), used_at__lt=long_ago).delete()
    for digest in list(unused.values_list("pk", flat=True)[:BATCH]):
        storages["states"].exists(Blob(pk=digest).path)  # A store that hangs does so here, with no lock held.
        with transaction.atomic():
            blob = unused.select_for_update(of=["self"]).filter(pk=digest).first()
            if blob and unused.filter(pk=digest).exists():  # Whoever held the lock may have linked to it.
                storages["states"].delete(blob.path)
                blob.delete()
