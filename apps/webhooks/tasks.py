from celery import shared_task

from apps.common import hints
from apps.webhooks import actions, events
from apps.webhooks.models import Delivery


@shared_task(name=events.SEND_TASK)
def send() -> None:
    hints.note_begun(events.SEND_TASK)
    if Delivery.objects.filter(due_at__isnull=False).exists():
        from apps.webhooks.sending import sender  # Most workers never send one, and so never load httpx.

        sender().wake()


@shared_task(name="webhooks.prune")
def prune() -> None:
    actions.prune()
