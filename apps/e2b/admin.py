from django.contrib import admin

from apps.accounts.admin_base import ActionAdmin
from apps.e2b.models import SdkOptions


@admin.register(SdkOptions)
class SdkOptionsAdmin(ActionAdmin):
    list_display = ["sandbox", "network", "auto_pause_memory"]
    search_fields = ["sandbox__name", "sandbox__id"]
