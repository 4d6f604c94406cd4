from django.apps import AppConfig
from django.db.models.signals import post_delete

from apps.common import live


def _session_ended(**_: object) -> None:
    live.touch("session")


class AccountsConfig(AppConfig):
    name = "apps.accounts"

    def ready(self) -> None:
        post_delete.connect(_session_ended, sender="sessions.Session")
