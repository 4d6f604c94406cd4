from django.contrib import admin

from apps.accounts.admin_base import ActionAdmin, KindAdmin
from apps.secrets.models import Authority, ConfigMap, Secret


@admin.register(Secret)
class SecretAdmin(KindAdmin):
    readonly_fields = ["sizes", "revision", "updated_at"]
    list_display = ["name", "project", "revision", "updated_at"]
    list_filter = ["project"]
    search_fields = ["name"]


@admin.register(ConfigMap)
class ConfigMapAdmin(SecretAdmin):
    readonly_fields = [*SecretAdmin.readonly_fields, "values"]


@admin.register(Authority)
class AuthorityAdmin(ActionAdmin):
    readonly_fields = ["certificate"]
