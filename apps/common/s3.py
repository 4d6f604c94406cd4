"""The store on S3, also with a key that may not list the bucket."""

from typing import IO, Any

from botocore.exceptions import ClientError
from django.core.files.base import ContentFile
from storages.backends.s3 import S3Storage

MARKER = "readable"


class Storage(S3Storage):  # type: ignore[misc]
    def _means_missing(self, error: ClientError) -> bool:
        """Without `s3:ListBucket`, a missing file is 403, as is every file for a key that may not read.

        A file that is known to exist tells the two apart. If that cannot be written or read, this raises.
        """
        if error.response["ResponseMetadata"]["HTTPStatusCode"] != 403:
            return False
        try:
            if super().exists(MARKER):
                return True
        except ClientError:
            pass
        self._save(MARKER, ContentFile(b""))
        return bool(super().exists(MARKER))

    def exists(self, name: str) -> bool:
        try:
            return bool(super().exists(name))
        except ClientError as error:
            if not self._means_missing(error):
                raise
        return False

    def _open(self, name: str, mode: str = "rb") -> IO[Any]:
        try:
            file: IO[Any] = super()._open(name, mode)
        except ClientError as error:
            if not self._means_missing(error):
                raise
            raise FileNotFoundError(name) from None
        return file
