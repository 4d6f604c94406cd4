from django.contrib import admin

from apps.accounts.admin_base import ActionAdmin, KindAdmin
from apps.jobs.models import CronJob, Job, Task, VariableBlock


@admin.register(Job)
class JobAdmin(KindAdmin):
    readonly_fields = ["state", "message", "active", "succeeded", "failed", "failed_indexes", "conditions"]
    list_display = ["name", "project", "state", "completions", "succeeded", "failed", "deleted"]
    list_filter = ["state", "project"]
    search_fields = ["name"]


@admin.register(CronJob)
class CronJobAdmin(KindAdmin):
    readonly_fields = ["last_schedule_time", "next_schedule_time", "message"]
    list_display = ["name", "project", "schedule", "time_zone", "suspend", "last_schedule_time"]
    list_filter = ["project"]
    search_fields = ["name"]


@admin.register(Task)
class TaskAdmin(ActionAdmin):
    list_display = ["job", "index", "state", "attempts", "cause"]
    list_filter = ["state"]
    search_fields = ["job__name"]
    ordering = ["-id"]


@admin.register(VariableBlock)
class VariableBlockAdmin(ActionAdmin):
    list_display = ["job", "number"]
    search_fields = ["job__name"]
