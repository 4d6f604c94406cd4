from django.apps import AppConfig
from django.db.models.signals import post_delete

from apps.common import live


def _session_ended(**_: object) -> None:
    live.touch("session")


class AccountsConfig(AppConfig):
    name = "apps.accounts"

    def ready(self) -> None:
        from django.contrib.auth.signals import user_logged_in

        from apps.accounts.actions import audit_login

        user_logged_in.connect(audit_login)
        post_delete.connect(_session_ended, sender="sessions.Session")
