from django.apps import AppConfig


class JobsConfig(AppConfig):
    name = "apps.jobs"

    def ready(self) -> None:
        from apps.jobs.actions import changes
        from apps.sandboxes.signals import replicas_changed

        replicas_changed.connect(changes.wake)
