"""The pages' routes. `dashboard.api_urls` adds the API's."""

from django.urls import include, path

urlpatterns = [
    path("", include("dashboard.accounts.urls")),
    path("", include("dashboard.findings.urls")),
    path("", include("dashboard.alerts.urls")),
    path("", include("dashboard.remediation.urls")),
    path("", include("dashboard.reports.urls")),
]
