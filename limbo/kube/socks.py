"""Connects aiohttp to an API server through a SOCKS proxy."""

from __future__ import annotations

import asyncio
from ssl import SSLContext

from aiohttp.client_proto import ResponseHandler
from aiohttp_socks import ProxyConnector

from limbo.kube.client import BAD_PROXY
from limbo.kube.errors import ConfigError


class _Connector(ProxyConnector):
    """Starts TLS itself, because aiohttp_socks checks the certificate only against the URL's host."""

    tls_server_name: str | None = None

    async def _connect_via_proxy(
        self, host: str, port: int, ssl: SSLContext | None = None, timeout: float | None = None
    ) -> tuple[asyncio.Transport, ResponseHandler]:
        transport, protocol = await super()._connect_via_proxy(host, port, None, timeout)
        if ssl:
            name = self.tls_server_name or host
            secured = await asyncio.get_running_loop().start_tls(transport, protocol, ssl, server_hostname=name)
            if secured is None:
                raise ConnectionResetError
            protocol.connection_made(transport := secured)
        return transport, protocol


def connector(proxy: str, tls_server_name: str | None) -> ProxyConnector:
    try:
        made = _Connector.from_url(proxy.replace("socks5h:", "socks5:", 1), rdns=True, limit=0)
    except ValueError:
        raise ConfigError(BAD_PROXY) from None
    assert isinstance(made, _Connector)
    made.tls_server_name = tls_server_name
    return made
