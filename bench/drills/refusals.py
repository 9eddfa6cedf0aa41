"""What is past a stated limit must be refused quickly, in words that say why."""

from __future__ import annotations

import contextlib
import http.client
import time
from collections.abc import Callable
from typing import NamedTuple

import requests
from websockets.exceptions import ConnectionClosed, InvalidStatus

from bench.drills.rig import MAX_SOCKETS, RATE_USER
from tests.support.server import Fleet, open_socket

QUICK = 2.0  # seconds
# As docs/operations.md and docs/security.md state them, and not as the code has them.
BODY, ADDRESS, HEADERS, MESSAGE, SIGN_INS = 16 * 2**20, 8 * 2**10, 32 * 2**10, 4 * 2**10, 60

Answer = tuple[int, str]


class Excess(NamedTuple):
    what: str
    send: Callable[[], Answer]
    status: int
    says: str = ""
    allowed: int = 0  # how many are answered before one is refused


def of_sizes(fleet: Fleet) -> str:
    session, plans, upload = fleet.session(), f"{fleet.url}/api/v1/plans", f"{fleet.url}/what-if"

    def declared() -> Answer:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", fleet.port, timeout=30)) as link:
            link.request("POST", "/api/v1/plans", headers={"Content-Length": str(BODY + 1)})
            answer = link.getresponse()
            return answer.status, answer.read().decode()

    def message(text: str) -> Answer:
        with open_socket(fleet.url, session) as socket:
            try:
                socket.send(text)
                for _ in range(100):
                    socket.recv(30)
            except ConnectionClosed as closed:
                return (closed.rcvd.code, closed.rcvd.reason) if closed.rcvd else (0, "dropped")
        return 0, "still open"

    big = b"x" * (BODY + 1)
    return _refused(
        Excess("a declared body", declared, 413, str(BODY)),
        Excess("an undeclared body", lambda: _of(session.post(plans, iter([big]), timeout=30)), 413, str(BODY)),
        Excess("an upload", lambda: _of(session.post(upload, files={"file": big}, timeout=30)), 413, str(BODY)),
        Excess("an address", lambda: _of(session.get(f"{plans}?{'x' * ADDRESS}", timeout=30)), 414, str(ADDRESS)),
        Excess("headers", lambda: _of(session.get(plans, headers={"X": "x" * HEADERS}, timeout=30)), 431, str(HEADERS)),
        Excess("a long socket message", lambda: message("x" * (MESSAGE + 1)), 1009, str(MESSAGE)),
        Excess("any socket message", lambda: message("{}"), 1008, "no messages"),
    )


def of_rates(fleet: Fleet) -> str:
    session, stranger, login = fleet.session(), requests.Session(), f"{fleet.url}/login"
    stranger.get(login, timeout=30)
    form = {"csrfmiddlewaretoken": next(cookie.value for cookie in stranger.cookies if "csrf" in cookie.name)}

    sockets = contextlib.ExitStack()

    def another_socket() -> Answer:
        try:
            sockets.enter_context(open_socket(fleet.url, session))
        except InvalidStatus as refusal:
            sockets.close()
            return refusal.response.status_code, ""
        return 200, ""

    def call() -> Answer:
        return _of(fleet.request("GET", "/remediation", role="viewer", user="flooder"))

    with sockets:
        return _refused(
            Excess("sockets", another_socket, 403, allowed=MAX_SOCKETS),
            # The link that signed `session` in may have taken one.
            Excess("sign-ins", lambda: _of(stranger.post(login, form, timeout=30)), 429, "sign-in", SIGN_INS - 2),
            Excess("API calls", call, 429, f"{RATE_USER} a minute", RATE_USER),
        )


def _of(response: requests.Response) -> Answer:
    return response.status_code, response.text


def _refused(*excesses: Excess) -> str:
    slowest = 0.0
    for excess in excesses:
        # An allowance refills while it is being spent.
        for answered in range(5 * excess.allowed + 1):  # noqa: B007
            began = time.monotonic()
            status, text = excess.send()
            if status != 200:
                break
        seconds = time.monotonic() - began
        if status != excess.status or excess.says not in text or answered < excess.allowed or seconds > QUICK:
            raise AssertionError(f"{excess.what}: after {answered} answers, {status} in {seconds:.1f} s: {text[:200]}")
        slowest = max(slowest, seconds)
    return f"{len(excesses)} limits refused, in at most {slowest * 1000:.0f} ms"
