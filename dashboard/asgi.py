"""The ASGI application: pages, the API and WebSockets, wrapped in the proxy and request limit middleware."""

import os
import warnings

from channels.routing import ProtocolTypeRouter, URLRouter
from django.core.asgi import get_asgi_application
from django.urls import get_resolver, re_path

from dashboard.server.http.replies import App, Receive, Scope, Send, reply


async def _no_such_socket(scope: Scope, receive: Receive, send: Send) -> None:
    await reply(scope, send, 404, {})


def _build() -> App:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "dashboard.settings")
    pages = get_asgi_application()

    # These modules import models, so Django must be set up first.
    from dashboard.accounts.auth.websocket import guard
    from dashboard.findings.routing import websocket_urlpatterns
    from dashboard.server.http.outage import closing_on_outage
    from dashboard.server.http.proxy_middleware import ProxyMiddleware
    from dashboard.server.http.request_limits import RequestLimitsMiddleware

    # WhiteNoise reads its few small files synchronously, and Django would warn about each one.
    warnings.filterwarnings("ignore", "StreamingHttpResponse must consume synchronous iterators")
    get_resolver().reverse_dict  # noqa: B018  (imports every page now, not during the first request)
    sockets = URLRouter([*websocket_urlpatterns, re_path("", _no_such_socket)])  # type: ignore[arg-type]
    return ProxyMiddleware(
        RequestLimitsMiddleware(ProtocolTypeRouter({"http": pages, "websocket": closing_on_outage(guard(sockets))}))
    )


application = _build()
