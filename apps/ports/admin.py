from django.contrib import admin

from apps.accounts.admin_base import ActionAdmin
from apps.ports.models import Grant


@admin.register(Grant)
class GrantAdmin(ActionAdmin):
    list_display = ["target", "project", "user", "token", "created_at"]
    list_filter = ["project"]
    list_select_related = ["project", "user", "token"]
    search_fields = ["target", "user__username"]
