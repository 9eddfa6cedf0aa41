from django.urls import path

from dashboard.findings.consumers import Prompts

websocket_urlpatterns = [path("live", Prompts.as_asgi())]
