"""The HTTP and WebSocket server."""

from __future__ import annotations

import errno
import socket

from dashboard.server.http.replies import App
from dashboard.server.services import ManagedService
from limbo.config.errors import UsageError


def listen(host: str, port: int, flag: str = "--port") -> socket.socket:
    if host.strip("[]") == "::" and not socket.has_dualstack_ipv6():  # the image's default must work without IPv6
        host = "0.0.0.0"
    try:
        family, _, _, _, address = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family, backlog=1024, dualstack_ipv6=address[0] == "::")
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None)
        if number == errno.EADDRINUSE:
            message = f"Port {port} on {host} is in use. Stop the process that uses it, or choose another with {flag}."
        elif number == errno.EACCES:
            message = f"Port {port} needs privileges. Choose one above 1023 with {flag}."
        else:
            message = f"{host!r} is not an address of this machine. Use --host 127.0.0.1, or 0.0.0.0 for all of them."
        raise UsageError(message) from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = "127.0.0.1" if host in ("0.0.0.0", "::") else host
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class Web(ManagedService):
    name = "web"

    def __init__(self, app: App, listener: socket.socket) -> None:
        import uvicorn

        from dashboard.server.http import request_limits
        from dashboard.server.http.uvicorn_server import Server

        super().__init__()
        config = uvicorn.Config(
            app,
            interface="asgi3",
            lifespan="off",
            http="h11",  # uvicorn's other parser has no limit on header size
            h11_max_incomplete_event_size=4 * request_limits.MAX_HEADERS,
            ws="websockets-sansio",
            ws_max_size=request_limits.MAX_SOCKET_MESSAGE,
            ws_per_message_deflate=False,
            proxy_headers=False,  # dashboard.common.client_ip decides when to trust X-Forwarded-For
            timeout_keep_alive=75,  # longer than a proxy's usual 60 s, or the two race to close a connection
            timeout_graceful_shutdown=10,
            server_header=False,
            access_log=False,
            log_config=None,
        )
        config.load()
        self._server, self._listener = Server(config), listener

    def run(self) -> None:
        self._server.run([self._listener])

    def stop(self) -> None:
        self._server.should_exit = True

    @property
    def ready(self) -> bool:
        return self._server.started
