from django.contrib import admin

from apps.accounts.admin_base import ActionAdmin
from apps.usage.models import AccountingLock, CountedRun, DailyUsage, EndedRun


@admin.register(DailyUsage)
class DailyUsageAdmin(ActionAdmin):
    list_display = ["day", "project_name", "user", "job", "run_seconds", "cpu_requested", "cpu_used"]
    list_filter = ["project"]
    search_fields = ["project_name", "user", "job"]


admin.site.register([EndedRun, CountedRun, AccountingLock], ActionAdmin)
