"""Authenticates API requests by bearer token. The API ignores the session cookie, so it needs no CSRF check."""

from __future__ import annotations

from django.http import HttpRequest

from dashboard.accounts.auth import tokens
from dashboard.accounts.models import User
from dashboard.common import ratelimit

INVALID_TOKEN = (
    "Send a token that is neither expired nor revoked, as `Authorization: Bearer TOKEN`. "
    "Create one on the Tokens page or with `limbo token create`."
)


def bearer_token(request: HttpRequest) -> str:
    """Return the token in the Authorization header, or "" if there is none."""
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else ""


def bearer(request: HttpRequest) -> User | None:
    """Return the owner of the request's token, or None if it has no valid token."""
    token = tokens.find(secret) if (secret := bearer_token(request)) else None
    if token is None:
        return None
    ratelimit.BY_USER.spend(token.user_id)
    request.via = f"token {token.pk}"  # type: ignore[attr-defined]
    return token.user
