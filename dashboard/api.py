"""Mounts each app's router under /api/v1, with bearer token authentication."""

from django.http import HttpRequest, HttpResponse
from ninja import NinjaAPI
from ninja.errors import AuthenticationError
from ninja.security import HttpBearer

from dashboard.accounts.api import router as accounts
from dashboard.accounts.auth.bearer import INVALID_TOKEN, bearer
from dashboard.accounts.models import User
from dashboard.alerts.api import router as alerts
from dashboard.cli_api import router as cli
from dashboard.common.errors import HttpError
from dashboard.findings.api import router as findings
from dashboard.remediation.api import router as remediation
from dashboard.remediation.rescue.api import router as holds
from dashboard.reports.api import router as reports


class TokenAuth(HttpBearer):
    def __call__(self, request: HttpRequest) -> User:
        return self.authenticate(request, "")

    def authenticate(self, request: HttpRequest, token: str) -> User:
        if user := bearer(request):
            return user
        raise AuthenticationError(message=INVALID_TOKEN)


api = NinjaAPI(title="Limbo", version="1", urls_namespace="api", auth=TokenAuth(), docs_url=None)
for router in (findings, reports, remediation, holds, alerts, accounts):
    api.add_router("", router)
api.add_router("/cli", cli)


@api.exception_handler(HttpError)
def _as_json(request: HttpRequest, error: HttpError) -> HttpResponse:
    return api.create_response(request, {"detail": error.message}, status=error.status_code)
