from typing import Any, Self

from django.db import models


class AboutAnObject(models.Model):
    """One row for an object of any kind. It is deleted with that object."""

    kind = models.CharField(max_length=100, help_text="The object's model, such as `sandboxes.volume`.")
    key = models.CharField(max_length=40, help_text="The object's primary key.")

    class Meta:
        abstract = True
        constraints = [models.UniqueConstraint(fields=["kind", "key"], name="one_%(class)s_an_object")]

    def __str__(self) -> str:
        return f"{self.kind} {self.key}"

    @staticmethod
    def keys(row: models.Model) -> dict[str, Any]:
        return {"kind": row._meta.label_lower, "key": str(row.pk)}

    @classmethod
    def about(cls, row: models.Model) -> "models.QuerySet[Self]":
        return cls._default_manager.filter(**cls.keys(row))

    @classmethod
    def forget(cls, instance: models.Model, **_: object) -> None:
        cls.about(instance).delete()


class ChangeRecord(AboutAnObject):
    """When each of an object's settings last changed. An object that nobody has changed has none."""

    version = models.PositiveBigIntegerField(default=1, help_text="The object's, after its last change.")
    settings = models.JSONField(default=dict, help_text="For each, the version that changed it, and who did.")
