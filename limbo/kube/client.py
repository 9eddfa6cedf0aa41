"""A blocking HTTP client for one API server."""

from __future__ import annotations

import ssl
import threading
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar
from urllib.parse import quote, unquote, urlencode

import msgspec
import urllib3
from urllib3 import exceptions

from limbo import kinds
from limbo.kube.credentials import Credentials
from limbo.kube.decode import JSON, MALFORMED, Page, decode_full_list, decode_json
from limbo.kube.errors import ApiError, ConfigError, KubeError, Unreachable, connection_error
from limbo.records import APIResource, Json

MERGE_PATCH = "application/merge-patch+json"
JSON_PATCH = "application/json-patch+json"

CONNECT_TIMEOUT = 10.0
READ_TIMEOUT = 45.0  # longer than the 30 s that a write can wait for a webhook, to get that webhook's error
RETRY_FOR = 10.0  # seconds for which a read is retried after a 429
CONNECTIONS = 16
PAGE = 2000
# The Date header has whole seconds, so a smaller clock skew is only rounding.
SKEW_IGNORED = timedelta(seconds=2)
BAD_PROXY = "The proxy's address is not http://, https:// or socks5:// with a HOST:PORT. Correct it."

T = TypeVar("T")
Query = Mapping[str, str | int]


class Client:
    """A thread-safe client. Every failure is raised as a KubeError.

    A `consistent` client never lists from the watch cache, which can lag and miss a new object.
    """

    def __init__(
        self,
        credentials: Credentials,
        impersonate_user: str | None = None,
        impersonate_groups: Sequence[str] = (),
        *,
        timeout: float = READ_TIMEOUT,
        consistent: bool = False,
    ) -> None:
        self.credentials, self.consistent = credentials, consistent
        self._user, self._groups = impersonate_user, tuple(impersonate_groups)
        self._timeout = urllib3.Timeout(connect=min(CONNECT_TIMEOUT, timeout), read=timeout)
        self._lock = threading.Lock()
        self._pool: tuple[ssl.SSLContext, urllib3.PoolManager] | None = None
        self._last_date: tuple[str, datetime] | None = None

    def request(self, method: str, path: str, **options: Any) -> Json:
        """Send a request as `send` does, and decode the JSON response."""
        try:
            return decode_json(self.send(method, path, **options) or b"{}")
        except MALFORMED:
            server = self.credentials.server
            raise Unreachable(f"{server} is not a Kubernetes API server. Check the kubeconfig's server.") from None

    def send(
        self,
        method: str,
        path: str,
        *,
        body: object = None,
        content_type: str = JSON,
        query: Query | None = None,
        accept: str = JSON,
        retry_for: float = RETRY_FOR,
    ) -> bytes:
        """Send a request, and return the response body. `path` must not be percent-encoded.

        A write is retried only after a 401, which proves that it was not applied.
        """
        if {".", ".."} & set(path.split("/")):
            raise KubeError(f"{path!r} cannot name an object. Check the name.")
        url = self.credentials.server + quote(path, safe="/:@", errors="replace")
        url += f"?{urlencode(query, errors='replace')}" if query else ""
        payload = None if body is None else msgspec.json.encode(body)
        extra = {"Accept": accept} | ({} if payload is None else {"Content-Type": content_type})
        deadline, refreshed = time.monotonic() + retry_for, False
        while True:
            response = self._round_trip(method, url, payload, extra)
            if response.status < 300:
                return response.data
            error = ApiError.of(response.status, response.data, response.headers.get("Retry-After"))
            delay = error.retry_after or 1.0
            if error.status == 401 and not refreshed:
                self.credentials.refresh()
                refreshed = True
            elif error.status == 429 and method == "GET" and time.monotonic() + delay < deadline:
                time.sleep(delay)
            else:
                raise error

    def get(self, resource: APIResource, namespace: str | None, name: str) -> Json | None:
        """Return the object, or None if it does not exist or its kind is no longer served."""
        if not name or "/" in name or "/" in (namespace or ""):
            return None
        try:
            return self.request("GET", resource.path(namespace, name))
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def list_full(
        self, resource: APIResource, namespace: str | None, labels: str, fields: str, retry_for: float = RETRY_FOR
    ) -> list[Json]:
        """Return the current full objects that match the label selector and the field selector."""
        query = {"limit": str(PAGE), "labelSelector": labels, "fieldSelector": fields}
        return self.list_pages(resource, namespace, query, decode_full_list, JSON, retry_for)

    def list_pages(
        self,
        resource: APIResource,
        namespace: str | None,
        query: Query,
        decode: Callable[[APIResource, bytes], Page[T]],
        accept: str,
        retry_for: float,
    ) -> list[T]:
        """Return the items of every page of a list. Empty values in `query` are not sent."""
        path, query = resource.path(namespace), {key: value for key, value in query.items() if value}
        items: list[T] = []
        while query:
            page = decode(resource, self.send("GET", path, query=query, accept=accept, retry_for=retry_for))
            items += page.items
            query = page.next_query(query)
        return items

    def supports_dry_run(self, resource: APIResource) -> bool:
        """Return True if kube-apiserver serves this version. An aggregated API might apply a dry run for real."""
        # Groups without a dot are built in, and the aggregator has no APIService for its own group.
        if "." not in resource.group or resource.group_kind == kinds.API_SERVICE:
            return True
        path = f"/apis/apiregistration.k8s.io/v1/apiservices/{resource.version}.{resource.group}"
        return not self.request("GET", path).get("spec", {}).get("service")

    def now(self) -> datetime:
        """Return the current time by the API server's clock."""
        skew = self.clock_skew()
        return datetime.now(UTC) + (skew if abs(skew) > SKEW_IGNORED else timedelta())

    def server_version(self) -> str:
        """Return the API server's version, such as v1.34.3, or an empty string if it cannot be read."""
        try:
            return str(self.request("GET", "/version", retry_for=0).get("gitVersion", ""))
        except KubeError:
            return ""

    def clock_skew(self) -> timedelta:
        """Return how far the server's clock is ahead of ours, to about a second, from its last Date header."""
        if not self._last_date:
            return timedelta()
        date, received = self._last_date
        try:
            return parsedate_to_datetime(date).astimezone(UTC) - received
        except ValueError:
            return timedelta()

    def close(self) -> None:
        with self._lock:
            if self._pool:
                self._pool[1].clear()
            self._pool = None

    def _headers(self, extra: dict[str, str]) -> urllib3.HTTPHeaderDict:
        headers = urllib3.HTTPHeaderDict(self.credentials.headers() | extra)
        if self.credentials.compress:
            headers["Accept-Encoding"] = "gzip"
        if self._user:
            headers["Impersonate-User"] = _as_header(self._user)
        for group in self._groups if self._user else self.credentials.groups:
            headers.add("Impersonate-Group", _as_header(group))
        return headers

    def _round_trip(self, method: str, url: str, body: bytes | None, extra: dict[str, str]) -> urllib3.BaseHTTPResponse:
        headers, pool = self._headers(extra), self._connections()
        may_retry = method == "GET"
        while True:
            try:
                response = pool.urlopen(
                    method, url, body=body, headers=headers, retries=False, redirect=False, timeout=self._timeout
                )
            except (exceptions.HTTPError, OSError) as error:
                # A pooled connection that a load balancer has closed fails once, so a GET is retried.
                if not (may_retry and isinstance(error, exceptions.ProtocolError)):
                    from_proxy = isinstance(error, exceptions.ProxyError) or (
                        self.credentials.uses_socks and isinstance(error, exceptions.ConnectTimeoutError)
                    )
                    raise connection_error(self.credentials.server, self.credentials.name, error, from_proxy) from None
                may_retry = False
            else:
                # A large response takes time to read, and that time would be mistaken for clock skew.
                if len(response.data) < 65536 and (date := response.headers.get("Date")):
                    self._last_date = date, datetime.now(UTC)
                return response

    def _connections(self) -> urllib3.PoolManager:
        context = self.credentials.ssl_context()
        with self._lock:
            if not self._pool or self._pool[0] is not context:
                self._pool = context, _pool_for(self.credentials, context)
            return self._pool[1]


def _as_header(name: str) -> str:
    """Encode a name as a header value. http.client sends Latin-1, but the API server reads UTF-8."""
    if not name.isprintable():
        raise ConfigError(f"Cannot impersonate {name!r}: the name has a control character. Correct it.")
    return name.encode().decode("latin-1")


def _pool_for(credentials: Credentials, context: ssl.SSLContext) -> urllib3.PoolManager:
    options: Json = {"maxsize": CONNECTIONS}
    if credentials.server.startswith("https:"):
        options |= {"ssl_context": context, "server_hostname": credentials.tls_server_name}
    if context.verify_mode == ssl.CERT_NONE:
        options["cert_reqs"] = "CERT_NONE"
        warnings.simplefilter("ignore", exceptions.InsecureRequestWarning)  # insecure-skip-tls-verify is set
    if not credentials.proxy:
        return urllib3.PoolManager(**options)
    try:
        if credentials.uses_socks:
            from urllib3.contrib.socks import SOCKSProxyManager

            # As with kubectl, the proxy resolves the server's name.
            return SOCKSProxyManager(credentials.proxy.replace("socks5:", "socks5h:", 1), **options)
        login = urllib3.util.parse_url(credentials.proxy).auth
        headers = urllib3.make_headers(proxy_basic_auth=unquote(login)) if login else None
        return urllib3.ProxyManager(credentials.proxy, proxy_headers=headers, **options)
    except ValueError:
        raise ConfigError(BAD_PROXY) from None
