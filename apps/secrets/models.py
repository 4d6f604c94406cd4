import base64
import contextlib
import json
from collections.abc import Mapping
from typing import ClassVar, Literal

from django.db import models
from django.utils import timezone

from apps.accounts.models import Project
from apps.common.encryption import EncryptedField, keys
from cubespec.encryption import UnknownKey
from cubespec.sources import Reference


class KeyValues(models.Model):
    """What a secret and a config map have in common."""

    KIND: ClassVar[Literal["Secret", "ConfigMap"]]

    project = models.ForeignKey(Project, models.PROTECT, related_name="%(class)ss")
    name = models.CharField(max_length=253)
    labels = models.JSONField(default=dict, blank=True)
    annotations = models.JSONField(default=dict, blank=True)
    immutable = models.BooleanField(default=False, help_text="Its values can no longer be changed.")
    sizes = models.JSONField(default=dict, editable=False, help_text="The bytes of each key's value.")
    size = models.PositiveIntegerField(default=0, editable=False)
    revision = models.PositiveIntegerField(
        default=0, editable=False, help_text="Rises when its values change."
    )
    created_at = models.DateTimeField(auto_now_add=True)
    updated_at = models.DateTimeField(default=timezone.now, editable=False)
    stored = models.TextField(editable=False, blank=True)

    class Meta:
        abstract = True
        ordering = ["name", "id"]
        constraints = [
            models.UniqueConstraint(
                fields=["project", "name"],
                name="one_%(class)s_a_name",
                violation_error_message="The project already has one of that name.",
            )
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def reference(self) -> Reference:
        return Reference(self.KIND, self.name)

    def _encode(self, text: str) -> str:
        return text

    def _decode(self, text: str) -> str:
        return text

    @property
    def contents(self) -> dict[str, bytes]:
        encoded = json.loads(self._decode(self.stored)) if self.stored else {}
        return {key: base64.b64decode(it) for key, it in encoded.items()}

    @contents.setter
    def contents(self, contents: Mapping[str, bytes]) -> None:
        with contextlib.suppress(UnknownKey):  # Values whose key is lost can still be replaced.
            if self.stored and contents == self.contents:
                return
        self.stored = self._encode(
            json.dumps({key: base64.b64encode(it).decode() for key, it in contents.items()})
        )
        self.sizes = {key: len(it) for key, it in contents.items()}
        self.size = sum(len(key) + size for key, size in self.sizes.items())
        self.revision, self.updated_at = self.revision + 1, timezone.now()


class Secret(KeyValues):
    KIND = "Secret"

    stored = EncryptedField(editable=False, blank=True)

    def _encode(self, text: str) -> str:
        return keys().encrypt(text)

    def _decode(self, text: str) -> str:
        return keys().decrypt(text)


class ConfigMap(KeyValues):
    KIND = "ConfigMap"

    @property
    def values(self) -> dict[str, str]:
        """Those that are text."""
        texts = {}
        for key, it in self.contents.items():
            with contextlib.suppress(UnicodeDecodeError):
                texts[key] = it.decode()
        return texts

    @property
    def binary_values(self) -> dict[str, str]:
        texts = self.values
        return {key: base64.b64encode(it).decode() for key, it in self.contents.items() if key not in texts}


class Authority(models.Model):
    """Signs the certificates with which nodes answer for the hosts of a project's network rules."""

    project = models.OneToOneField(Project, models.CASCADE, related_name="+")
    certificate = models.TextField(editable=False)
    key = EncryptedField(editable=False)

    class Meta:
        verbose_name_plural = "authorities"

    def __str__(self) -> str:
        return f"the authority of {self.project}"
