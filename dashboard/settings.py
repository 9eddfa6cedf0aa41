"""Django's settings, read from LIMBO_* variables. Commands export their flags as those variables first."""

import socket
from pathlib import Path
from typing import Any

from dashboard.accounts.settings import *  # noqa: F403
from dashboard.accounts.settings import ACCOUNT_APPS, ACCOUNT_MIDDLEWARE
from dashboard.common import env
from dashboard.server import datadir, logs

PACKAGE = Path(__file__).resolve().parent

LIMBO_DATA_DIR = datadir.locate()
LIMBO_CONFIG = env.text("LIMBO_CONFIG")
LIMBO_KUBECONFIG = env.text("LIMBO_KUBECONFIG")
LIMBO_CONTEXT = env.words("LIMBO_CONTEXT")
LIMBO_STUCK_AFTER = env.text("LIMBO_STUCK_AFTER")
LIMBO_REMEDIATION = env.switch("LIMBO_REMEDIATION")
LIMBO_APPROVAL = env.choice("LIMBO_APPROVAL", ("high", "always", "never"))
LIMBO_ALERT_WEBHOOK = env.address("LIMBO_ALERT_WEBHOOK", ("http", "https"), "https://hooks.example.com/limbo")
LIMBO_ALERT_WEBHOOK_SECRET = env.text("LIMBO_ALERT_WEBHOOK_SECRET")
LIMBO_METRICS_TOKEN = env.text("LIMBO_METRICS_TOKEN")
LIMBO_MAX_REQUEST_BYTES = env.number("LIMBO_MAX_REQUEST_BYTES", 16 * 1024 * 1024, least=1024)
LIMBO_API_QPS = env.number("LIMBO_API_QPS", 50, least=1)
LIMBO_MAX_SOCKETS = env.number("LIMBO_MAX_SOCKETS", 500)
REDIS_URL = env.address("REDIS_URL", ("redis", "rediss"), "redis://:PASSWORD@HOST:6379/0")

_site = env.site(datadir.saved_url(LIMBO_DATA_DIR))
LIMBO_URL = _site.geturl()  # the public URL, including any path prefix
FORCE_SCRIPT_NAME = _site.path or None
CSRF_TRUSTED_ORIGINS = [f"{_site.scheme}://{_site.netloc}"]
ALLOWED_HOSTS = [
    "127.0.0.1",
    "localhost",
    "[::1]",
    socket.gethostname(),
    *(f"[{host}]" if ":" in host else host for host in (_site.hostname or "", *env.words("LIMBO_ALLOWED_HOSTS"))),
]

SECRET_KEY = env.text("LIMBO_SECRET_KEY") or datadir.secret_key(LIMBO_DATA_DIR)
DEBUG = env.switch("LIMBO_DEBUG")
LOGGING = logs.configuration(
    env.choice("LIMBO_LOG_FORMAT", ("text", "json")),
    env.choice("LIMBO_LOG_LEVEL", ("info", "debug", "warning", "error")),
)
DATA_UPLOAD_MAX_MEMORY_SIZE = FILE_UPLOAD_MAX_MEMORY_SIZE = LIMBO_MAX_REQUEST_BYTES
TIME_ZONE = "UTC"
USE_I18N = False
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
ROOT_URLCONF = "dashboard.urls"
ASGI_APPLICATION = "dashboard.asgi.application"

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django_htmx",
    "watcher",
    "dashboard.accounts",
    "dashboard.findings",
    "dashboard.alerts",
    "dashboard.remediation",
    *ACCOUNT_APPS,
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "dashboard.server.http.api_routes.ApiRoutesMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    *ACCOUNT_MIDDLEWARE,
    "dashboard.server.http.outage.OutageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [PACKAGE / "templates" if (PACKAGE / "templates").is_dir() else PACKAGE.parent / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
STATIC_URL = f"{_site.path}/static/"
STATICFILES_DIRS = [PACKAGE / "static"]
WHITENOISE_USE_FINDERS = True

DATABASES = {
    "default": env.postgresql()
    or {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": datadir.database(LIMBO_DATA_DIR),
        "OPTIONS": {
            "transaction_mode": "IMMEDIATE",
            "timeout": 30,
            # Without a size limit, the WAL file stays as large as it was during the first sync.
            "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; PRAGMA journal_size_limit=33554432",
        },
    }
}

CELERY_BROKER_URL = REDIS_URL or "localhost"
CELERY_TASK_IGNORE_RESULT = True
# By default Celery reconnects to the database for each task, which costs more than most periodic tasks.
CELERY_DB_REUSE_MAX = 1000
CELERY_TASK_DEFAULT_QUEUE = "limbo"
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
CELERY_BROKER_CONNECTION_RETRY_ON_STARTUP = True
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_WORKER_CANCEL_LONG_RUNNING_TASKS_ON_CONNECTION_LOSS = False
# The thread pool acknowledges late, so a prefetch limit would leave tasks waiting while threads are idle.
CELERY_WORKER_PREFETCH_MULTIPLIER = 0
# Retry once, in case the connection is stale. After that, a periodic task does the work.
CELERY_TASK_PUBLISH_RETRY_POLICY = {"max_retries": 1, "interval_start": 0, "interval_step": 0}
CHANNEL_LAYERS: dict[str, Any]
if REDIS_URL:
    _timeouts = {"socket_connect_timeout": 2, "socket_keepalive": True}
    CELERY_BROKER_TRANSPORT_OPTIONS = _timeouts | {"socket_timeout": 5, "max_retries": 0, "global_keyprefix": "limbo:"}
    # Receiving on an idle WebSocket blocks for 5 s, so the timeout must exceed redis-py's default of 5 s.
    _layer = {"hosts": [_timeouts | {"address": REDIS_URL, "socket_timeout": 15}], "prefix": "limbo"}
    CHANNEL_LAYERS = {"default": {"BACKEND": "channels_redis.core.RedisChannelLayer", "CONFIG": _layer}}
    if REDIS_URL.startswith("rediss:"):
        CELERY_BROKER_USE_SSL = {"ssl_cert_reqs": "required"}  # by default Celery does not verify the certificate
else:
    CELERY_BROKER_TRANSPORT = "dashboard.server.broker:Transport"
    CHANNEL_LAYERS = {"default": {"BACKEND": "channels.layers.InMemoryChannelLayer"}}
