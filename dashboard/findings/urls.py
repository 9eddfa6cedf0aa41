from django.shortcuts import render
from django.urls import path

from dashboard.accounts.access import requires
from dashboard.accounts.models import Role

page = requires(Role.VIEWER)(lambda request, **_: render(request, "findings/overview.html"))

urlpatterns = [
    path("", page, name="overview"),
    path("findings", page, name="findings"),
    path("findings/<slug:id>", page, name="finding"),
    path("incidents/<int:id>", page, name="incident"),
    path("causes/<slug:code>", page, name="cause-help"),
]
