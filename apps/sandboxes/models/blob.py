from django.db import models
from django.utils import timezone


class Blob(models.Model):
    """A file of saved state, an image or an upload."""

    digest = models.CharField(primary_key=True, max_length=64)
    size = models.PositiveBigIntegerField()
    verified_at = models.DateTimeField(null=True, help_text="When its file last had this checksum.")
    used_at = models.DateTimeField(default=timezone.now, db_index=True)

    def __str__(self) -> str:
        return self.digest

    @property
    def path(self) -> str:
        return f"{self.digest[:2]}/{self.digest}"
