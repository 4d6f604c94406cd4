from django.contrib import admin

from apps.accounts.admin_base import ActionAdmin, KindAdmin
from apps.scheduling.models import BindingLock, Decision, DisruptionBudget, Profile, Share, ShareSample

admin.site.register(BindingLock, ActionAdmin)


@admin.register(Profile)
class ProfileAdmin(KindAdmin):
    search_fields = ["name"]


@admin.register(DisruptionBudget)
class DisruptionBudgetAdmin(KindAdmin):
    list_display = ["name", "project", "selector", "min_available", "max_unavailable"]
    list_filter = ["project"]
    search_fields = ["name"]


@admin.register(Decision)
class DecisionAdmin(ActionAdmin):
    list_display = ["at", "sandbox", "generation", "outcome"]
    list_filter = ["outcome"]
    search_fields = ["sandbox__name", "sandbox__id"]
    ordering = ["-at"]


@admin.register(Share)
class ShareAdmin(KindAdmin):
    list_display = ["project", "cpu", "memory", "weight", "time_slice"]
    search_fields = ["project__name"]


@admin.register(ShareSample)
class ShareSampleAdmin(ActionAdmin):
    list_display = ["at", "project", "cpu", "memory", "guaranteed_cpu", "guaranteed_memory"]
    list_filter = ["project"]
    ordering = ["-id"]
