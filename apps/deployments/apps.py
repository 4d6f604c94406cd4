from django.apps import AppConfig


class DeploymentsConfig(AppConfig):
    name = "apps.deployments"

    def ready(self) -> None:
        from apps.deployments.actions import changes, requests
        from apps.sandboxes.signals import replicas_changed, template_users, volume_users

        replicas_changed.connect(changes.wake)
        volume_users.connect(requests.users_of_volume)
        template_users.connect(requests.users_of_template)
