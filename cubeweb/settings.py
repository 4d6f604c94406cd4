"""Django's settings. What can be changed comes from the environment; docs/settings.md lists it."""

import gc
import hashlib
import os
import sys
import warnings
from datetime import timedelta
from pathlib import Path

import django_stubs_ext

from cubespec import logs
from cubeweb import configuration, sign_on, state_store
from cubeweb.home import BROKER_SOCKET, Home, cache_folder

django_stubs_ext.monkeypatch()  # Lets the generic classes of Django take type arguments.
# With the usual threshold, collecting takes a sixth of a busy scheduler's time.
gc.set_threshold(20_000)
# Or a live update would wait 5 ms for the interpreter at each of its steps.
sys.setswitchinterval(0.0005)

_home = Home.current()
_package = Path(__file__).resolve().parent
# A wheel carries the pages inside the package; a checkout has them beside it.
_assets = _package if (_package / "templates").is_dir() else _package.parent

SOCKETS_FOLDER = _home.run_link.resolve()
REDIS_URL = configuration.redis_url(SOCKETS_FOLDER / BROKER_SOCKET)
_public = configuration.url("CUBEWEB_PUBLIC_URL", "https://cubeweb.example.org", "https", "http")
_for_nodes = configuration.url("CUBEWEB_NODE_URL", "https://cubeweb.example.org:8443", "https")
NODE_URL = _for_nodes.geturl().rstrip("/") if _for_nodes else ""

HEARTBEAT_INTERVAL = configuration.seconds("CUBEWEB_HEARTBEAT_SECONDS", 5)
NODE_GRACE = configuration.seconds("CUBEWEB_NODE_GRACE_SECONDS", 30)
SWEEP_INTERVAL = configuration.seconds("CUBEWEB_SWEEP_SECONDS", 1)
RETENTION = configuration.seconds("CUBEWEB_RETENTION_SECONDS", 7 * 86400)
EVENT_RETENTION = configuration.seconds("CUBEWEB_EVENT_RETENTION_SECONDS", 30 * 86400)
PAUSED_RETENTION = configuration.seconds("CUBEWEB_PAUSED_RETENTION_SECONDS", 30 * 86400)
USAGE_RETENTION = configuration.seconds("CUBEWEB_USAGE_RETENTION_SECONDS", 400 * 86400)
WEBHOOK_RANGES = configuration.ranges("CUBEWEB_WEBHOOK_RANGES")
WEBHOOK_TIMEOUT = timedelta(seconds=15)
PRESSURE_PERIOD = configuration.seconds("CUBEWEB_PRESSURE_SECONDS", 300)
AUTOSCALE_INTERVAL = configuration.seconds("CUBEWEB_AUTOSCALE_SECONDS", 15)
SANDBOX_DOMAIN = os.environ.get("CUBEWEB_SANDBOX_DOMAIN", "").lower() or "localhost"
CACHE_FOLDER = cache_folder()
DEFAULT_REGISTRY = os.environ.get("CUBEWEB_DEFAULT_REGISTRY", "")
ALLOWED_REGISTRIES = configuration.words("CUBEWEB_ALLOWED_REGISTRIES")
INSECURE_REGISTRIES = configuration.words("CUBEWEB_INSECURE_REGISTRIES")
CONCURRENT_BUILDS = configuration.concurrent_builds()
CALL_PATIENCE = configuration.seconds("CUBEWEB_CALL_WAIT_SECONDS", 50)  # The E2B SDK gives up after 60.
SDK_VOLUME_SIZE = configuration.volume_size("CUBEWEB_SDK_VOLUME_SIZE", "10Gi")  # The SDK states none.
REQUESTS_A_SECOND = configuration.number("CUBEWEB_REQUESTS_A_SECOND", 500)
MOST_OPEN = int(configuration.number("CUBEWEB_OPEN_REQUESTS", 8000))
DATABASE_CONNECTIONS = configuration.database_connections()
DATA_UPLOAD_MAX_NUMBER_FILES = 1000
MAX_BODY_BYTES = DATA_UPLOAD_MAX_MEMORY_SIZE = 1 << 20

_home.create()
SECRET_KEY = configuration.secret_key() or _home.secret_key()
ENCRYPTION_KEYS = [*configuration.encryption_keys(), SECRET_KEY]
ENCRYPTS_STORE = configuration.encrypts("store")
DEBUG = False
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]"]
ALLOWED_HOSTS += configuration.words("CUBEWEB_ALLOWED_HOSTS")
ALLOWED_HOSTS += [_public.hostname] if _public and _public.hostname else []
ROOT_URLCONF = "cubeweb.urls"
ASGI_APPLICATION = "cubeweb.asgi.application"
LANGUAGE_CODE = "en"
LANGUAGE_COOKIE_AGE = 365 * 86400
LANGUAGES = [("en", "English"), ("zh-hans", "简体中文")]
LOCALE_PATHS = [_package.parent / "apps" / "console" / "locale"]
TIME_ZONE = "UTC"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

INSTALLED_APPS = [
    "cubeweb.apps.ProjectConfig",
    "apps.accounts",
    "apps.kinds",
    "apps.nodes",
    "apps.sandboxes",
    "apps.secrets",
    "apps.services",
    "apps.scheduling",
    "apps.deployments",
    "apps.jobs",
    "apps.builds",
    "apps.manifests",
    "apps.ports",
    "apps.usage",
    "apps.webhooks",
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
    "apps.common.later.wait_in_thread",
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

DATABASES = {"default": configuration.database(_home.database)}
STORAGES = {
    "default": {"BACKEND": "django.core.files.storage.FileSystemStorage"},
    "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"},
    "states": state_store.configure(_home.states),
}
FILE_UPLOAD_TEMP_DIR = _home.uploads  # On the same disk, so that storing is renaming.
PARTIAL_UPLOADS_FOLDER = _home.uploads / "partial"
_cluster = hashlib.sha256(f"cookies {SECRET_KEY}".encode()).hexdigest()[:8]
CHANNEL_LAYERS = {
    "default": {
        # The other Redis layer fails on idle connections with current redis-py.
        "BACKEND": "channels_redis.pubsub.RedisPubSubChannelLayer",
        "CONFIG": {
            "hosts": [{"address": REDIS_URL, "socket_connect_timeout": 5}],
            "prefix": f"cubeweb-{_cluster}",
        },
    }
}

SIGN_ON = sign_on.from_environment()
PASSWORD_LOGIN = sign_on.passwords_are_on(SIGN_ON)
AUTHENTICATION_BACKENDS = ["apps.accounts.logins.ThrottledBackend"]
LOGIN_URL = "login"
LOGIN_REDIRECT_URL = "console"
LOGOUT_REDIRECT_URL = "login"
_is_secure = bool(_public and _public.scheme == "https")
# Cookies ignore ports, so two clusters on one host need names of their own. No guest can set `__Host-`.
SESSION_COOKIE_NAME = f"{'__Host-' * _is_secure}cubeweb-session-{_cluster}"
CSRF_COOKIE_NAME = f"{'__Host-' * _is_secure}cubeweb-csrf-{_cluster}"
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = _is_secure
SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = _is_secure
SECURE_HSTS_SECONDS = 180 * 86400 if _is_secure else 0
SECURE_REDIRECT_EXEMPT = ["^node/", "^healthz$", "^readyz$", "^metrics$"]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("MinimumLength", "CommonPassword", "UserAttributeSimilarity")
]

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [
        "apps.accounts.authentication.TokenAuthentication",
        "apps.accounts.authentication.LoginAuthentication",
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
    # It draws only the visible part of a long list, so the browser's own search cannot find a route.
    "SWAGGER_UI_SETTINGS": {"deepLinking": True, "filter": True},
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"chosen": {"()": "cubespec.logs.formatter"}},
    "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "chosen"}},
    "root": {"handlers": ["console"], "level": "WARNING"},
    "loggers": {
        "apps": {"level": "INFO"},
        "apps.transitions": {"level": "INFO" if logs.is_structured() else "WARNING"},
        "django": {"handlers": [], "level": "ERROR"},
    },
}
