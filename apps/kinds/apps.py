from django.apps import AppConfig
from django.db.models.signals import post_delete
from django.utils.module_loading import autodiscover_modules


class KindsConfig(AppConfig):
    name = "apps.kinds"

    def ready(self) -> None:
        from apps.kinds.binding import all_bindings
        from apps.kinds.models import ChangeRecord

        autodiscover_modules("kinds")
        for binding in all_bindings():
            if binding.has_settings:
                post_delete.connect(ChangeRecord.forget, sender=binding.model)
