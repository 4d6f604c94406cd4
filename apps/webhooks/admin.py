from django.contrib import admin

from apps.accounts.admin_base import ActionAdmin, KindAdmin
from apps.webhooks.models import Delivery, Webhook


@admin.register(Webhook)
class WebhookAdmin(KindAdmin):
    list_display = ["name", "project", "events", "paused"]
    list_filter = ["project"]
    search_fields = ["name"]


@admin.register(Delivery)
class DeliveryAdmin(ActionAdmin):
    list_display = ["created_at", "webhook", "event", "state", "due_at"]
    list_filter = ["state", "event"]
    list_select_related = ["webhook"]
    search_fields = ["message_id", "webhook__name"]
