from django.contrib import admin

from apps.accounts.admin_base import ActionAdmin
from apps.e2b.models import PendingBuild, SdkOptions


@admin.register(SdkOptions)
class SdkOptionsAdmin(ActionAdmin):
    list_display = ["sandbox", "network", "auto_pause_memory"]
    search_fields = ["sandbox__name", "sandbox__id"]


@admin.register(PendingBuild)
class PendingBuildAdmin(ActionAdmin):
    list_display = ["name", "project", "created_at"]
    search_fields = ["name"]
