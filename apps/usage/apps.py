from django.apps import AppConfig


class UsageConfig(AppConfig):
    name = "apps.usage"

    def ready(self) -> None:
        from apps.sandboxes.signals import runs_ended
        from apps.usage.accounting import record_ended

        runs_ended.connect(record_ended)
