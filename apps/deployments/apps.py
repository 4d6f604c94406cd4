from django.apps import AppConfig


class DeploymentsConfig(AppConfig):
    name = "apps.deployments"

    def ready(self) -> None:
        from apps.deployments.actions import changes
        from apps.deployments.models import OWNER_PREFIX, STATEFUL_PREFIX
        from apps.sandboxes import owners
        from apps.sandboxes.signals import replicas_changed

        replicas_changed.connect(changes.wake)
        owners.register(OWNER_PREFIX, owners.REPLACED)
        owners.register(STATEFUL_PREFIX, owners.OwnerPolicy(may_be_paused=False, may_change_image=False))
