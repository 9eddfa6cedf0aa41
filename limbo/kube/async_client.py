"""An asyncio HTTP client for one API server."""

from __future__ import annotations

import asyncio
import contextlib
import socket
import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from email.utils import parsedate_to_datetime
from typing import Literal, NamedTuple
from urllib.parse import quote

import aiohttp
import aiohttp_socks

from limbo.kube import socks
from limbo.kube.client import Query
from limbo.kube.credentials import Credentials
from limbo.kube.decode import JSON
from limbo.kube.errors import ApiError, connection_error
from limbo.kube.threads import off_loop

TIMEOUT = 35.0  # longer than the 30 s that a list can wait for a conversion webhook, to get that webhook's error
AUTH_TTL = 10.0  # seconds until the token file is read again and a plugin's credential is checked for expiry
MAX_OPENING = 16  # watches opened at a time; after a restart, hundreds start fastest with this limit
# A watch can be idle for minutes. Without TCP keepalives, a NAT would drop the connection unnoticed.
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}
_PROXY_ERRORS = (
    *(aiohttp.ClientProxyConnectionError, aiohttp.ClientHttpProxyError),
    *(aiohttp_socks.ProxyError, aiohttp_socks.ProxyConnectionError, aiohttp_socks.ProxyTimeoutError),
    asyncio.IncompleteReadError,  # a SOCKS proxy closed the connection during its handshake
)


class _Auth(NamedTuple):
    headers: list[tuple[str, str]]
    tls: ssl.SSLContext
    loaded_at: float


class AsyncClient:
    """A read-only client. Every failure is raised as a KubeError."""

    def __init__(self, credentials: Credentials) -> None:
        self.credentials = credentials
        self.clock_offset = 0.0  # seconds by which the server's clock is ahead of ours
        self._auth: _Auth | None = None
        self._auth_lock = asyncio.Lock()
        self._opening = asyncio.Semaphore(MAX_OPENING)
        # Separate pools: a list grows its connection's buffers, and a watch that reused it would keep them for minutes.
        self._sessions: dict[Literal["requests", "watches"], aiohttp.ClientSession] = {}

    async def aclose(self) -> None:
        await asyncio.gather(*(session.close() for session in self._sessions.values()))

    async def get(self, path: str, query: Query | None = None, accept: str = JSON, timeout: float = TIMEOUT) -> bytes:
        async with await self._open(path, query or {}, accept, timeout, "requests") as response:
            with self._as_kube_errors():
                async with asyncio.timeout(timeout):
                    return await response.read()

    @contextlib.asynccontextmanager
    async def stream(
        self, path: str, query: Query, accept: str, seconds: float
    ) -> AsyncIterator[AsyncIterator[list[bytes]]]:
        """Open a streaming request, and yield an iterator over batches of complete lines."""
        async with self._opening:
            response = await self._open(path, query, accept, TIMEOUT, "watches")
        try:
            async with contextlib.aclosing(self._lines(response, seconds)) as lines:
                yield lines
        finally:
            response.close()

    async def _lines(self, response: aiohttp.ClientResponse, seconds: float) -> AsyncGenerator[list[bytes]]:
        deadline, rest = asyncio.get_running_loop().time() + seconds, b""
        while True:
            with self._as_kube_errors():
                async with asyncio.timeout_at(deadline):
                    chunk = await response.content.readany()
            if not chunk:
                return
            *lines, rest = (rest + chunk).split(b"\n")
            del chunk  # otherwise each of hundreds of idle watches keeps its last chunk in memory
            yield lines
            lines.clear()

    async def _open(
        self, path: str, query: Query, accept: str, timeout: float, pool: Literal["requests", "watches"]
    ) -> aiohttp.ClientResponse:
        if pool not in self._sessions:
            self._sessions[pool] = _http(self.credentials)
        http, compress = self._sessions[pool], self.credentials.compress and pool == "requests"
        extra = [("Accept", accept), ("Accept-Encoding", "gzip" if compress else "identity")]
        rejected: _Auth | None = None
        while True:
            auth = await self._current_auth(rejected)
            with self._as_kube_errors():
                async with asyncio.timeout(timeout):
                    sent = time.time()
                    response = await http.get(
                        self.credentials.server + quote(path, errors="replace"),
                        params=query,
                        headers=[*auth.headers, *extra],
                        ssl=auth.tls,
                        server_hostname=self.credentials.tls_server_name,
                        proxy=None if self.credentials.uses_socks else self.credentials.proxy,
                        allow_redirects=False,
                    )
                    self._read_clock(response.headers.get("Date", ""), sent)
                    if response.status < 300:
                        return response
                    async with response:
                        error = ApiError.of(response.status, await response.read(), response.headers.get("Retry-After"))
            if error.status != 401 or rejected:
                raise error
            rejected = auth

    async def _current_auth(self, rejected: _Auth | None) -> _Auth:
        """Return the headers and TLS context. Reload them if they are old, or were `rejected` with a 401."""

        def load(refresh: bool) -> _Auth:
            if refresh:
                self.credentials.refresh()
            groups = [("Impersonate-Group", group) for group in self.credentials.groups]
            headers = [*self.credentials.headers().items(), *groups]
            return _Auth(headers, self.credentials.ssl_context(), time.monotonic())

        async with self._auth_lock:
            auth = self._auth
            if auth is None or auth is rejected or time.monotonic() - auth.loaded_at > AUTH_TTL:
                refresh = auth is not None and auth is rejected
                auth = self._auth = await off_loop(lambda: load(refresh))
            return auth

    def _read_clock(self, date: str, sent: float) -> None:
        """Update `clock_offset` from a Date header.

        The header has whole seconds, so it gives only a range. The offset moves just enough to be inside that range.
        """
        with contextlib.suppress(ValueError):
            server_time = parsedate_to_datetime(date).timestamp()
            self.clock_offset = min(max(self.clock_offset, server_time - time.time()), server_time + 1 - sent)

    @contextlib.contextmanager
    def _as_kube_errors(self) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientError, OSError, *_PROXY_ERRORS) as error:
            from_proxy = isinstance(error, _PROXY_ERRORS)
            raise connection_error(self.credentials.server, self.credentials.name, error, from_proxy) from None


def _http(credentials: Credentials) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=_connector(credentials), timeout=aiohttp.ClientTimeout(), cookie_jar=aiohttp.DummyCookieJar()
    )


def _connector(credentials: Credentials) -> aiohttp.TCPConnector:
    if credentials.proxy and credentials.uses_socks:
        return socks.connector(credentials.proxy, credentials.tls_server_name)
    return aiohttp.TCPConnector(limit=0, socket_factory=_socket)


def _socket(address: aiohttp.AddrInfoType) -> socket.socket:
    sock = socket.socket(*address[:3])
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _KEEPALIVE.items():
        if hasattr(socket, option):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return sock
