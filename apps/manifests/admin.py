from django.contrib import admin

from apps.accounts.admin_base import ActionAdmin
from apps.manifests.models import LastApplied


@admin.register(LastApplied)
class LastAppliedAdmin(ActionAdmin):
    list_display = ["__str__", "stated"]
    list_filter = ["kind"]
    search_fields = ["key"]
