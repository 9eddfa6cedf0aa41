"""The settings of signing in and of browser security, which dashboard.settings takes over."""

import os as _os
from datetime import timedelta as _timedelta
from ipaddress import ip_network as _ip_network
from urllib.parse import urlsplit as _urlsplit

from django.core.exceptions import ImproperlyConfigured as _Improper


def _text(name: str, default: str = "") -> str:
    return _os.environ.get(name, "").strip() or default


def _list(name: str, default: str = "") -> list[str]:
    return [item.strip() for item in _text(name, default).split(",") if item.strip()]


def _number(name: str, default: int, least: int = 0) -> int:
    text = _text(name, str(default))
    if not (text.isascii() and text.isdigit() and least <= int(text[:9]) < 10**7):
        raise _Improper(f"{name} is {text!r}: give a whole number from {least} to 9999999, such as {default}.")
    return int(text)


def _networks(name: str) -> list[str]:
    try:
        return [str(_ip_network(item, strict=False)) for item in _list(name)]
    except ValueError as error:
        raise _Improper(f"{name}: {error}. List addresses or ranges, such as 10.0.0.0/8, with commas.") from None


_url = _urlsplit(_text("LIMBO_URL", "http://127.0.0.1:8000"))
_https = _url.scheme == "https"
_prefix = _url.path.rstrip("/")

AUTH_USER_MODEL = "accounts.User"
ACCOUNT_APPS = ["axes"]
ACCOUNT_MIDDLEWARE = ["dashboard.accounts.middleware.ProtectionMiddleware", "axes.middleware.AxesMiddleware"]
AUTHENTICATION_BACKENDS = ["axes.backends.AxesStandaloneBackend", "django.contrib.auth.backends.ModelBackend"]
LOGIN_URL = "login"
LOGIN_REDIRECT_URL = "overview"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator", "OPTIONS": {"min_length": 12}},
    {"NAME": "django.contrib.auth.password_validation.UserAttributeSimilarityValidator"},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]

# By name and address together: by name alone a stranger could lock the admin out, and by address alone one typist
# could lock out the whole office.
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = _timedelta(minutes=15)
AXES_RESET_ON_SUCCESS = True
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = False
AXES_CLIENT_IP_CALLABLE = "dashboard.accounts.addresses.address_of"
AXES_DISABLE_ACCESS_LOG = True  # the audit log has sign-ins
AXES_ENABLE_ADMIN = False
AXES_VERBOSE = False

# Requests a minute; 0 turns a limit off.
LIMBO_RATE_USER = _number("LIMBO_RATE_USER", 12_000)
LIMBO_RATE_ADDRESS = _number("LIMBO_RATE_ADDRESS", 24_000)
LIMBO_RATE_SIGN_IN = _number("LIMBO_RATE_SIGN_IN", 60)
LIMBO_RATE_REFUSED = _number("LIMBO_RATE_REFUSED", 300)
LIMBO_TRUSTED_PROXIES = _networks("LIMBO_TRUSTED_PROXIES")

SESSION_COOKIE_AGE = 3600 * _number("LIMBO_SESSION_HOURS", 12, least=1)
SESSION_COOKIE_NAME = "limbo_session"
SESSION_COOKIE_PATH = CSRF_COOKIE_PATH = _prefix or "/"
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = _https
CSRF_TRUSTED_ORIGINS = [f"{_url.scheme}://{_url.netloc}"]
X_FRAME_OPTIONS = "DENY"

if _https:
    # A client that forges this header only spares itself the redirect.
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_REDIRECT = True
    SECURE_SSL_HOST = _url.netloc
    # Probes, Prometheus and scripts reach the pod directly, and send no cookie.
    SECURE_REDIRECT_EXEMPT = [r"(^|/)(healthz|readyz|metrics)$", r"(^|/)api/v1/"]
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = not _prefix
    if _prefix:  # the host is shared, so its subdomains are not Limbo's to speak for
        SILENCED_SYSTEM_CHECKS = ["security.W005", "security.W021"]
