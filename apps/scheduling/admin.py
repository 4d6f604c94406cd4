from django.contrib import admin

from apps.accounts.admin_base import ActionAdmin
from apps.scheduling.actions import policies
from apps.scheduling.models import BindingLock, Decision, DisruptionBudget, Profile

admin.site.register(BindingLock, ActionAdmin)


@admin.register(Profile)
class ProfileAdmin(ActionAdmin):
    save_with = policies.save_profile
    delete_with = policies.delete_profile
    fixed_fields = ["name"]
    search_fields = ["name"]


@admin.register(DisruptionBudget)
class DisruptionBudgetAdmin(ActionAdmin):
    save_with = policies.save_budget
    delete_with = policies.delete_budget
    fixed_fields = ["project", "name"]
    list_display = ["name", "project", "selector", "min_available", "max_unavailable"]
    list_filter = ["project"]
    search_fields = ["name"]


@admin.register(Decision)
class DecisionAdmin(ActionAdmin):
    list_display = ["at", "sandbox", "generation", "outcome"]
    list_filter = ["outcome"]
    search_fields = ["sandbox__name", "sandbox__id"]
    ordering = ["-at"]
