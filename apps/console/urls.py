import importlib
import pkgutil

from django.contrib.auth.views import LogoutView
from django.urls import path
from django.views.i18n import set_language

from apps.console import pages

_modules = [
    importlib.import_module(f"{pages.__name__}.{it.name}") for it in pkgutil.iter_modules(pages.__path__)
]

urlpatterns = [
    path("logout/", LogoutView.as_view(), name="logout"),
    path("language/", set_language, name="language"),
    # Fixed paths come first, or `sandboxes/new/` would pass for a sandbox's id.
    *sorted((url for it in _modules for url in it.urls), key=lambda url: len(url.pattern.converters)),
]
