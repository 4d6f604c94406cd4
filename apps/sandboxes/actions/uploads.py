"""Files that a project sends for its recipes."""

from collections.abc import AsyncIterator

from django.core.files.uploadedfile import TemporaryUploadedFile
from django.db import transaction
from django.utils import timezone

from apps.accounts.models import Project
from apps.common.database import in_database, in_store
from apps.common.errors import Forbidden, Refusal
from apps.sandboxes.actions import blobs, quotas
from apps.sandboxes.models import Blob, Quota, Upload
from cubespec.quantity import format_bytes


async def receive(project: Project, chunks: AsyncIterator[bytes], alias: str = "") -> Blob:
    """One that the project has already is free, so only one beyond the whole quota is cut off."""
    bound = await in_database(Quota.objects.filter(project=project).values_list("disk", flat=True).first)
    most = blobs.LARGEST_IMAGE if bound is None else min(bound, blobs.LARGEST_IMAGE)
    with blobs.failures_explained("take it"), TemporaryUploadedFile("upload", None, 0, None) as file:
        try:
            digest = await blobs.receive(chunks, file, most)
        except Refusal as refusal:
            if refusal.code != "too_large" or most != bound:
                raise
            message = (
                f"The quota of project {project} allows disk of {format_bytes(most)}, and this is larger."
            )
            raise Forbidden(message, code="quota_exceeded") from None
        await in_store(_store, project, digest, file, alias or digest)
    return Blob(digest, file.size or 0)


def _store(project: Project, digest: str, file: TemporaryUploadedFile, alias: str) -> None:
    sizes = {digest: file.size or 0}
    with transaction.atomic():  # First too, so that what is refused does not lie in the store.
        quotas.charge_files(project, sizes)
    if not blobs.keep_if_stored(digest):
        blobs.store(digest, file)
    with transaction.atomic():
        quotas.charge_files(project, sizes)
        fields = {"blob_id": digest, "used_at": timezone.now()}
        Upload.objects.update_or_create(project=project, alias=alias, defaults=fields)


@transaction.atomic
def find(project: Project, alias: str) -> str | None:
    """Returns the upload's digest, and keeps the upload for another 15 minutes."""
    upload, now = Upload.objects.filter(project=project, alias=alias), timezone.now()
    digest = upload.values_list("blob", flat=True).first() if upload.update(used_at=now) else None
    return digest if Blob.objects.filter(pk=digest or "").update(used_at=now) else None
