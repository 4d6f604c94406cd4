from django.apps import AppConfig


class WebhooksConfig(AppConfig):
    name = "apps.webhooks"

    def ready(self) -> None:
        from apps.jobs.signals import job_finished
        from apps.sandboxes.signals import moved
        from apps.webhooks import events

        moved.connect(events.sandboxes_moved)
        job_finished.connect(events.job_finished)
