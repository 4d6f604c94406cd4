from django.apps import AppConfig
from django.db.models.signals import post_delete


class ManifestsConfig(AppConfig):
    name = "apps.manifests"

    def ready(self) -> None:
        from apps.kinds.binding import all_bindings
        from apps.manifests.models import LastApplied

        for binding in all_bindings():
            if binding.kind and binding.kind.has_labels:
                post_delete.connect(LastApplied.forget, sender=binding.model)
