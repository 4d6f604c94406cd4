from django.apps import AppConfig


class SandboxesConfig(AppConfig):
    name = "apps.sandboxes"

    def ready(self) -> None:
        from apps.nodes.signals import template_keys
        from apps.sandboxes.sources import visible_keys

        template_keys.connect(visible_keys)
