from django.apps import AppConfig


class PortsConfig(AppConfig):
    name = "apps.ports"

    def ready(self) -> None:
        from apps.accounts.signals import access_lost
        from apps.ports.grants import end_grants

        access_lost.connect(end_grants)
