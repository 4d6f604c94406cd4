from django.db import models

from apps.kinds.models import AboutAnObject


class LastApplied(AboutAnObject):
    """What the last manifest of an object stated. The next removes only that, and what others set stays."""

    stated = models.JSONField(help_text="Each field that it stated, with the keys of labels and annotations.")

    class Meta(AboutAnObject.Meta):
        verbose_name = "last applied manifest"
