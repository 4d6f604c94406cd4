from django.contrib import admin

from apps.accounts.admin_base import ActionAdmin
from apps.kinds.models import ChangeRecord


@admin.register(ChangeRecord)
class ChangeRecordAdmin(ActionAdmin):
    list_display = ["__str__", "version", "settings"]
    list_filter = ["kind"]
    search_fields = ["key"]
