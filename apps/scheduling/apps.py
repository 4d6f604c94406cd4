from django.apps import AppConfig
from django.db import connections
from django.db.models.signals import post_migrate


class SchedulingConfig(AppConfig):
    name = "apps.scheduling"

    def ready(self) -> None:
        from apps.nodes.signals import placement_changed
        from apps.sandboxes.signals import schedule_changed
        from apps.scheduling.waking import wake

        placement_changed.connect(wake)
        schedule_changed.connect(wake)
        post_migrate.connect(_store_built_in_profiles, sender=self)


def _store_built_in_profiles(using: str, **_: object) -> None:
    from apps.scheduling.actions.policies import store_built_in_profiles

    if "scheduling_profile" in connections[using].introspection.table_names():
        store_built_in_profiles()
