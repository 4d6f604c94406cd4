"""Django's settings. What can be changed comes from the environment; docs/running.md lists it."""

import hashlib
import os
import warnings
from datetime import timedelta
from pathlib import Path

import django_stubs_ext
from django.core.exceptions import ImproperlyConfigured

from cubeweb import state_store
from cubeweb.home import BROKER_SOCKET, Home, cache_folder


def _seconds(variable: str, default: float) -> timedelta:
    try:
        seconds = float(os.environ.get(variable) or default)
        if 0 < seconds < 1e9:
            return timedelta(seconds=seconds)
    except ValueError:
        pass
    raise ImproperlyConfigured(f"{variable} must be a positive number of seconds.")


def _words(variable: str) -> list[str]:
    return os.environ.get(variable, "").replace(",", " ").split()


django_stubs_ext.monkeypatch()  # Lets the generic classes of Django take type arguments.

_home = Home.current()
_package = Path(__file__).resolve().parent
# A wheel carries the pages inside the package; a checkout has them beside it.
_assets = _package if (_package / "templates").is_dir() else _package.parent

SOCKETS_FOLDER = _home.run_link.resolve()
BROKER_URL = f"redis+socket://{SOCKETS_FOLDER / BROKER_SOCKET}"

HEARTBEAT_INTERVAL = _seconds("CUBEWEB_HEARTBEAT_SECONDS", 5)
NODE_GRACE = _seconds("CUBEWEB_NODE_GRACE_SECONDS", 30)
SWEEP_INTERVAL = _seconds("CUBEWEB_SWEEP_SECONDS", 1)
RETENTION = _seconds("CUBEWEB_RETENTION_SECONDS", 7 * 86400)
PAUSED_RETENTION = _seconds("CUBEWEB_PAUSED_RETENTION_SECONDS", 30 * 86400)
PRESSURE_PERIOD = _seconds("CUBEWEB_PRESSURE_SECONDS", 300)
AUTOSCALE_INTERVAL = _seconds("CUBEWEB_AUTOSCALE_SECONDS", 15)
SANDBOX_DOMAIN = os.environ.get("CUBEWEB_SANDBOX_DOMAIN", "").lower() or "localhost"
CACHE_FOLDER = cache_folder()
DEFAULT_REGISTRY = os.environ.get("CUBEWEB_DEFAULT_REGISTRY", "")
ALLOWED_REGISTRIES = _words("CUBEWEB_ALLOWED_REGISTRIES")
INSECURE_REGISTRIES = _words("CUBEWEB_INSECURE_REGISTRIES")
CALL_PATIENCE = _seconds("CUBEWEB_CALL_WAIT_SECONDS", 50)  # The E2B SDK gives up after 60.
DATA_UPLOAD_MAX_NUMBER_FILES = 1000
MAX_BODY_BYTES = DATA_UPLOAD_MAX_MEMORY_SIZE = 1 << 20

_home.create()
SECRET_KEY = _home.secret_key()
DEBUG = False
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]"]
ALLOWED_HOSTS += _words("CUBEWEB_ALLOWED_HOSTS")
ROOT_URLCONF = "cubeweb.urls"
ASGI_APPLICATION = "cubeweb.asgi.application"
LANGUAGE_CODE = "en"
LANGUAGES = [("en", "English"), ("zh-hans", "简体中文")]
LOCALE_PATHS = [_package.parent / "apps" / "console" / "locale"]
TIME_ZONE = "UTC"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

INSTALLED_APPS = [
    "cubeweb.apps.ProjectConfig",
    "apps.accounts",
    "apps.nodes",
    "apps.sandboxes",
    "apps.scheduling",
    "apps.deployments",
    "apps.builds",
    "apps.manifests",
    "apps.e2b",
    "apps.console",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_filters",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "rest_framework",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "apps.console.policy.strict_policy",
    "django.middleware.locale.LocaleMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [_assets / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ],
            "builtins": ["django.templatetags.i18n", "django.templatetags.static", "apps.console.tags"],
        },
    }
]
STATIC_URL = "/static/"
STATICFILES_DIRS = [_assets / "static"]
WHITENOISE_USE_FINDERS = True
# WhiteNoise's small files are read in one go under ASGI, which is fine.
warnings.filterwarnings("ignore", "StreamingHttpResponse must consume synchronous iterators")

DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": _home.database,
        "OPTIONS": {
            "transaction_mode": "IMMEDIATE",
            "timeout": 30,
            "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL",
        },
    }
}
STORAGES = {
    "default": {"BACKEND": "django.core.files.storage.FileSystemStorage"},
    "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"},
    "states": state_store.configure(_home.states),
}
FILE_UPLOAD_TEMP_DIR = _home.uploads  # On the same disk, so that storing is renaming.
CHANNEL_LAYERS = {
    "default": {
        # The other Redis layer fails on idle connections with current redis-py.
        "BACKEND": "channels_redis.pubsub.RedisPubSubChannelLayer",
        "CONFIG": {"hosts": [f"unix://{SOCKETS_FOLDER / BROKER_SOCKET}"]},
    }
}

AUTHENTICATION_BACKENDS = ["apps.accounts.logins.ThrottledBackend"]
LOGIN_URL = "login"
LOGIN_REDIRECT_URL = "console"
LOGOUT_REDIRECT_URL = "login"
# Cookies ignore ports, so two clusters on one host need names of their own.
_cluster = hashlib.sha256(f"cookies {SECRET_KEY}".encode()).hexdigest()[:8]
SESSION_COOKIE_NAME = f"cubeweb-session-{_cluster}"
CSRF_COOKIE_NAME = f"cubeweb-csrf-{_cluster}"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("MinimumLength", "CommonPassword", "UserAttributeSimilarity")
]

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [
        "apps.accounts.authentication.TokenAuthentication",
        "rest_framework.authentication.SessionAuthentication",
    ],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
    "DEFAULT_PARSER_CLASSES": ["apps.common.rest.AnyJSONParser"],
    "DEFAULT_RENDERER_CLASSES": ["apps.common.rest.SafeJSONRenderer"],
    "DEFAULT_CONTENT_NEGOTIATION_CLASS": "apps.common.rest.FirstChoice",
    "DEFAULT_FILTER_BACKENDS": ["django_filters.rest_framework.DjangoFilterBackend"],
    "DEFAULT_PAGINATION_CLASS": "apps.common.rest.Pages",
    "DEFAULT_SCHEMA_CLASS": "apps.common.schema.Schema",
    "EXCEPTION_HANDLER": "apps.common.rest.handle_exception",
}
SPECTACULAR_SETTINGS = {
    "TITLE": "CubeWeb",
    "DESCRIPTION": "MicroVM sandboxes on your own machines.",
    "VERSION": "1",
    "OAS_VERSION": "3.1.0",
    "SCHEMA_PATH_PREFIX": "/api/v1",
    "POSTPROCESSING_HOOKS": [],
    "SERVE_INCLUDE_SCHEMA": False,
    "SERVE_PERMISSIONS": ["rest_framework.permissions.IsAuthenticated"],
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"console": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["console"], "level": "WARNING"},
    "loggers": {"apps": {"level": "INFO"}, "django": {"handlers": [], "level": "ERROR"}},
}
