"""Django's settings, from LIMBO_* variables. The commands' flags set those variables before this is read."""

from pathlib import Path

import environ
import platformdirs

from dashboard.accounts.settings import *  # noqa: F403
from dashboard.accounts.settings import ACCOUNT_APPS, ACCOUNT_MIDDLEWARE

env = environ.Env()
PACKAGE = Path(__file__).resolve().parent

LIMBO_DATA_DIR = Path(env.str("LIMBO_DATA_DIR", platformdirs.user_data_dir("limbo")))
LIMBO_CONFIG = env.str("LIMBO_CONFIG", "")
LIMBO_KUBECONFIG = env.str("LIMBO_KUBECONFIG", "")
LIMBO_CONTEXT = env.list("LIMBO_CONTEXT", default=[])
LIMBO_STUCK_AFTER = env.str("LIMBO_STUCK_AFTER", "")
LIMBO_REMEDIATION = env.bool("LIMBO_REMEDIATION", False)
LIMBO_APPROVAL = env.str("LIMBO_APPROVAL", "high")
LIMBO_ALERT_WEBHOOK = env.str("LIMBO_ALERT_WEBHOOK", "")
LIMBO_ALERT_WEBHOOK_SECRET = env.str("LIMBO_ALERT_WEBHOOK_SECRET", "")
LIMBO_URL = env.str("LIMBO_URL", "http://127.0.0.1:8000").rstrip("/")  # as browsers reach it, prefix included
REDIS_URL = env.str("REDIS_URL", "")

SECRET_KEY = env.str("LIMBO_SECRET_KEY", "")
DEBUG = env.bool("LIMBO_DEBUG", False)
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
USE_TZ = True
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
    "ninja",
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
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    *ACCOUNT_MIDDLEWARE,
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
STATIC_URL = "static/"
STATICFILES_DIRS = [PACKAGE / "static"]
WHITENOISE_USE_FINDERS = True

if env.str("DATABASE_URL", ""):
    DATABASES = {"default": env.db("DATABASE_URL")}
else:
    DATABASES = {
        "default": {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": LIMBO_DATA_DIR / "limbo.sqlite3",
            "OPTIONS": {
                "transaction_mode": "IMMEDIATE",
                "timeout": 30,
                "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL",
            },
        }
    }

CHANNEL_LAYERS = {"default": {"BACKEND": "channels.layers.InMemoryChannelLayer"}}
CELERY_BROKER_URL = REDIS_URL or "memory://"
CELERY_TASK_IGNORE_RESULT = True
