from django.contrib import admin

from apps.accounts.admin_base import ActionAdmin, KindAdmin
from apps.services.models import Peer, SandboxAddress, Service


@admin.register(Service)
class ServiceAdmin(KindAdmin):
    readonly_fields = ["address"]
    list_display = ["name", "project", "address", "headless"]
    list_filter = ["project"]
    search_fields = ["name"]


@admin.register(SandboxAddress)
class SandboxAddressAdmin(ActionAdmin):
    list_display = ["address", "sandbox", "project"]
    search_fields = ["address", "sandbox__name"]


@admin.register(Peer)
class PeerAdmin(ActionAdmin):
    list_display = ["node", "host", "port"]
