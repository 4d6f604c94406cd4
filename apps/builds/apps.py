from django.apps import AppConfig


class BuildsConfig(AppConfig):
    name = "apps.builds"

    def ready(self) -> None:
        from apps.builds import actions
        from apps.sandboxes.signals import build_wanted

        build_wanted.connect(actions.wake)
