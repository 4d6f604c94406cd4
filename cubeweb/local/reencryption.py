"""Brings all that is stored to the first key. Import it only after `django.setup()`."""

from apps.common.encryption import encrypted_columns, keys, one_by_one
from apps.common.errors import Missing, Refusal
from apps.sandboxes.actions import blobs
from apps.sandboxes.models import Blob
from cubespec.encryption import UnknownKey


def reencrypt(problems: list[str]) -> tuple[int, int]:
    """Returns how many values and files it wrote. What cannot be read is left as it is."""
    own, values, files = keys(), 0, 0
    for rows, column in encrypted_columns():
        for row in one_by_one(rows):
            before = getattr(row, column)
            try:  # A value that was changed meanwhile has the first key already.
                unchanged = rows.filter(pk=row.pk, **{column: before})
                values += unchanged.update(**{column: own.encrypt(own.decrypt(before))})
            except UnknownKey as error:
                problems.append(f"{row._meta.verbose_name} {row}: {error}")
    for blob in list(Blob.objects.exclude(verified_at=None)):
        try:
            with blobs.failures_explained("rewrite it"):
                files += blobs.reencrypt(blob)
        except Refusal as error:
            if not isinstance(error, Missing):  # It was pruned meanwhile.
                problems.append(f"{blob.path}: {error}")
    return values, files
