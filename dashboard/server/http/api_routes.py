"""Loads the API at its first request. It takes about 10 MB, and a server may only ever be used from browsers."""

from __future__ import annotations

from collections.abc import Callable

from django.http import HttpRequest, HttpResponse

URLCONF = "dashboard.api_urls"
_PATHS = ("/api/", "/api-docs")  # that page is built from the API's schema


class ApiRoutesMiddleware:
    """Chooses the URLconf for each request, because `reverse` imports every view of the default one."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        if request.path_info.startswith(_PATHS):
            request.urlconf = URLCONF
        return self.get_response(request)
