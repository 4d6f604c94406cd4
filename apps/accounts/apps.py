from django.apps import AppConfig
from django.db.models.signals import post_delete, post_save


class AccountsConfig(AppConfig):
    name = "apps.accounts"

    def ready(self) -> None:
        from django.contrib.auth.signals import user_logged_in

        from apps.accounts.actions import audit_login
        from apps.accounts.watching import announce

        user_logged_in.connect(audit_login)
        post_delete.connect(announce, sender="sessions.Session")
        for model in ("auth.User", "accounts.Membership", "accounts.Token"):
            post_save.connect(announce, sender=model)
            post_delete.connect(announce, sender=model)
