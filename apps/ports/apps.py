from django.apps import AppConfig
from django.db.models.signals import post_delete


class PortsConfig(AppConfig):
    name = "apps.ports"

    def ready(self) -> None:
        from apps.accounts.signals import access_lost
        from apps.accounts.watching import announce
        from apps.ports.grants import end_grants

        post_delete.connect(announce, sender="ports.Grant")
        access_lost.connect(end_grants)
