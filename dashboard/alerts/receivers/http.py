"""Sends one HTTP POST, with a timeout for the entire request."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from dashboard.alerts.receivers.outcome import Outcome

if TYPE_CHECKING:
    import aiohttp

TIMEOUT = 10
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_MAX_REJECTION = 4096  # bytes that are read of a rejection's body

# Reads the body of a final rejection. It returns advice if the fault is in the receiver's settings, and otherwise "".
Explain = Callable[[bytes], str]


class _Client:
    """An event loop and a session, for the requests to one receiver."""

    def __init__(self) -> None:
        # Avoid asyncio.run, which would wait forever for a DNS lookup that hangs.
        self.loop = asyncio.new_event_loop()
        self.session: aiohttp.ClientSession | None = None

    async def request(self, url: str, body: bytes, headers: dict[str, str]) -> aiohttp.ClientResponse:
        import aiohttp

        if self.session:
            # A server may close a connection between two requests, without notice.
            with suppress(aiohttp.ServerDisconnectedError, aiohttp.ClientOSError):
                return await self.session.post(url, data=body, headers=headers, allow_redirects=False)
        else:
            use_proxy = urlsplit(url).hostname not in _LOOPBACK
            self.session = aiohttp.ClientSession(trust_env=use_proxy, cookie_jar=aiohttp.DummyCookieJar())
        return await self.session.post(url, data=body, headers=headers, allow_redirects=False)

    def close(self) -> None:
        try:
            if self.session:
                self.loop.run_until_complete(self.session.close())
        finally:
            self.loop.close()


_shared: ContextVar[_Client | None] = ContextVar("client", default=None)


@contextmanager
def one_connection() -> Iterator[None]:
    """Reuse the connection for this thread's requests, which must all go to one receiver."""
    with closing(_Client()) as client:
        token = _shared.set(client)
        try:
            yield
        finally:
            _shared.reset(token)


def post(url: str, body: bytes, headers: dict[str, str], explain: Explain | None = None) -> Outcome:
    shared = _shared.get()
    with nullcontext(shared) if shared else closing(_Client()) as client:
        return client.loop.run_until_complete(_post(client, url, body, headers, explain))


async def _post(client: _Client, url: str, body: bytes, headers: dict[str, str], explain: Explain | None) -> Outcome:
    import aiohttp

    headers = {"Content-Type": "application/json", "User-Agent": "Limbo", **headers}
    try:
        async with asyncio.timeout(TIMEOUT), await client.request(url, body, headers) as response:
            outcome = Outcome.of_status(response.status, response.headers.get("Retry-After", ""))
            if not (outcome.final and explain):
                return outcome
            try:
                rejection = await response.content.readexactly(_MAX_REJECTION)
            except asyncio.IncompleteReadError as short:
                rejection = short.partial
            return Outcome.retry(f"{outcome.text} {advice}") if (advice := explain(rejection)) else outcome
    except TimeoutError:
        return Outcome.retry(f"No response within {TIMEOUT:g} s.")
    except aiohttp.ClientConnectorCertificateError:
        return Outcome.retry("The receiver's certificate is not trusted. Add its CA to SSL_CERT_FILE.")
    except aiohttp.ClientSSLError:
        return Outcome.retry("The TLS handshake failed. Check the URL's scheme and port.")
    except aiohttp.ClientConnectorDNSError:
        return Outcome.retry("The receiver's host name does not resolve.")
    except aiohttp.ClientConnectorError:
        return Outcome.retry("No connection: the receiver is down or unreachable.")
    except aiohttp.ClientConnectionError:
        return Outcome.retry("The connection was lost before a response arrived.")
