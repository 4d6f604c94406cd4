"""What users do with a webhook, and the records of its deliveries."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import Count, Q
from django.utils import timezone

from apps.accounts.actors import Actor
from apps.accounts.audit import audit_use
from apps.accounts.models import Role
from apps.common import live
from apps.common.encryption import keys
from apps.kinds import writing
from apps.webhooks import events
from apps.webhooks.models import Delivery, Webhook, new_secret

BACKOFF_SECONDS = (5, 30, 120, 600, 1800, 3600, 7200, 18_000, 36_000)
LEASE = timedelta(seconds=60)  # A delivery whose sender has died is due again after this.
OLD_SECRET_SIGNS_FOR = timedelta(days=1)
RETENTION = timedelta(days=7)
KEPT_ATTEMPTS = 20
MOST_FINISHED, MOST_PENDING = 1000, 100_000  # Of one webhook. The oldest go first.


def reveal_secret(actor: Actor, webhook: Webhook) -> str:
    actor.require(webhook.project, Role.MEMBER)
    audit_use(actor, "read_secret", webhook)
    return keys().decrypt(webhook.secret)


def renew_secret(actor: Actor, webhook: Webhook) -> str:
    with writing.changing(actor, webhook, "renew_secret") as row:
        row.previous_secret, row.secret, row.renewed_at = row.secret, new_secret(), timezone.now()
        row.save(update_fields=["previous_secret", "secret", "renewed_at"])
    return keys().decrypt(row.secret)


def signing_secrets(webhook: Webhook) -> list[str]:
    """The old one signs too for a while, so that a receiver can be changed without a gap."""
    is_recent = webhook.renewed_at and timezone.now() - webhook.renewed_at < OLD_SECRET_SIGNS_FOR
    return [keys().decrypt(it) for it in (webhook.secret, *([webhook.previous_secret] if is_recent else []))]


def send_test(actor: Actor, webhook: Webhook) -> Delivery:
    with writing.changing(actor, webhook, "test") as row:
        return events.queue([(row, "webhook.test", {"project": row.project.name, "name": row.name})])[0]


def send_again(actor: Actor, delivery: Delivery) -> Delivery:
    with writing.changing(actor, delivery.webhook, "send_again", {"message": delivery.message_id}):
        again = {"state": Delivery.State.PENDING, "due_at": timezone.now(), "failures": 0}
        Delivery.objects.filter(pk=delivery.pk).update(**again)
        vars(delivery).update(again)
        events.wake()
    return delivery


def claim_due(in_flight: Mapping[int, int], each: int) -> list[Delivery]:
    """Lease some of each webhook's due deliveries, so that it has at most `each` under way."""
    now, claimed = timezone.now(), []
    due = Delivery.objects.filter(due_at__lte=now).order_by()
    for webhook in Webhook.objects.filter(paused=False, pk__in=due.values("webhook")):
        for delivery in due.filter(webhook=webhook).order_by("due_at")[: each - in_flight.get(webhook.pk, 0)]:
            if due.filter(pk=delivery.pk).update(due_at=now + LEASE):
                delivery.webhook, delivery.due_at = webhook, now + LEASE
                claimed.append(delivery)
    return claimed


@transaction.atomic
def record_attempt(claimed: Delivery, attempt: dict[str, Any]) -> None:
    if not (delivery := Delivery.objects.select_for_update().filter(pk=claimed.pk).first()):
        return
    delivery.attempts = [*delivery.attempts, attempt][-KEPT_ATTEMPTS:]
    if delivery.due_at == claimed.due_at:  # Or else somebody has asked for it again meanwhile.
        delivery.due_at = None
        if 200 <= (attempt["status"] or 0) < 300:
            delivery.state = Delivery.State.DELIVERED
        elif delivery.failures < len(BACKOFF_SECONDS):
            delivery.due_at = timezone.now() + timedelta(seconds=BACKOFF_SECONDS[delivery.failures])
            delivery.failures += 1
        else:
            delivery.state = Delivery.State.FAILED
    delivery.save(update_fields=["attempts", "due_at", "state", "failures"])
    live.touch("delivery")


def prune() -> None:
    deliveries = Delivery.objects.order_by()
    deliveries.filter(Q(created_at__lt=timezone.now() - RETENTION, due_at=None)).delete()
    deliveries.exclude(webhook__in=Webhook.objects.all()).delete()
    for rows, most in (
        (deliveries.filter(due_at=None), MOST_FINISHED),
        (deliveries.exclude(due_at=None), MOST_PENDING),
    ):
        for webhook, _ in rows.values_list("webhook").annotate(count=Count("pk")).filter(count__gt=most):
            own = rows.filter(webhook=webhook)
            if newest_dropped := own.order_by("-id").values_list("pk", flat=True)[most : most + 1].first():
                own.filter(pk__lte=newest_dropped).delete()
