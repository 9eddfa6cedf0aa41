"""A database that is away is a 503 that says so, not a 500."""

from __future__ import annotations

import logging

from django.db import InterfaceError, OperationalError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils.deprecation import MiddlewareMixin

log = logging.getLogger(__name__)

_SAID = "Limbo cannot use its database just now, so it cannot say what is stuck. Try again shortly; the log says why."


class OutageMiddleware(MiddlewareMixin):
    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if not isinstance(error, OperationalError | InterfaceError):
            return None
        log.error("The database failed: %s", str(error).partition("\n")[0])
        headers = {"Retry-After": "5"}
        if request.path_info.startswith("/api/"):
            return JsonResponse({"detail": _SAID}, status=503, headers=headers)
        return HttpResponse(f"{_SAID}\n", status=503, headers=headers, content_type="text/plain; charset=utf-8")
