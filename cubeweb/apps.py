import importlib

from django.apps import AppConfig


class ProjectConfig(AppConfig):
    """Loads the Celery application with Django. `cubeweb/__init__.py` cannot, as clients import it too."""

    name = "cubeweb"

    def ready(self) -> None:
        importlib.import_module("cubeweb.celery")
