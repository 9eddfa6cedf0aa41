"""Checks that Limbo quickly rejects a request that exceeds a documented limit, and that the response says why."""

from __future__ import annotations

import contextlib
import http.client
import time
from collections.abc import Callable
from typing import NamedTuple

import requests
from websockets.exceptions import ConnectionClosed, InvalidStatus

from bench.drills.testbed import MAX_SOCKETS, RATE_USER
from tests.support.server import Fleet, open_socket

QUICK = 2.0  # seconds
# Copied from docs/operations.md and docs/security.md, not imported, so that the drills check the documented values.
BODY, ADDRESS, HEADERS, MESSAGE, SIGN_INS = 16 * 2**20, 8 * 2**10, 32 * 2**10, 4 * 2**10, 60

Reply = tuple[int, str]


class Case(NamedTuple):
    what: str
    send: Callable[[], Reply]
    status: int
    says: str = ""
    allowed: int = 0  # how many requests succeed before one is rejected


def exceed_sizes(fleet: Fleet) -> str:
    session, plans, upload = fleet.session(), f"{fleet.url}/api/v1/plans", f"{fleet.url}/what-if"

    def declared() -> Reply:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", fleet.port, timeout=30)) as link:
            link.request("POST", "/api/v1/plans", headers={"Content-Length": str(BODY + 1)})
            response = link.getresponse()
            return response.status, response.read().decode()

    def message(text: str) -> Reply:
        with open_socket(fleet.url, session) as socket:
            try:
                socket.send(text)
                for _ in range(100):
                    socket.recv(30)
            except ConnectionClosed as closed:
                return (closed.rcvd.code, closed.rcvd.reason) if closed.rcvd else (0, "dropped")
        return 0, "still open"

    big = b"x" * (BODY + 1)
    return _check_rejected(
        Case("a declared body", declared, 413, str(BODY)),
        Case("an undeclared body", lambda: _read(session.post(plans, iter([big]), timeout=30)), 413, str(BODY)),
        Case("an upload", lambda: _read(session.post(upload, files={"file": big}, timeout=30)), 413, str(BODY)),
        Case("an address", lambda: _read(session.get(f"{plans}?{'x' * ADDRESS}", timeout=30)), 414, str(ADDRESS)),
        Case("headers", lambda: _read(session.get(plans, headers={"X": "x" * HEADERS}, timeout=30)), 431, str(HEADERS)),
        Case("a long socket message", lambda: message("x" * (MESSAGE + 1)), 1009, str(MESSAGE)),
        Case("any socket message", lambda: message("{}"), 1008, "does not accept messages"),
    )


def exceed_rates(fleet: Fleet) -> str:
    session, visitor, login = fleet.session(), requests.Session(), f"{fleet.url}/login"
    visitor.get(login, timeout=30)
    form = {"csrfmiddlewaretoken": next(cookie.value for cookie in visitor.cookies if "csrf" in cookie.name)}

    sockets = contextlib.ExitStack()

    def another_socket() -> Reply:
        try:
            sockets.enter_context(open_socket(fleet.url, session))
        except InvalidStatus as refusal:
            sockets.close()
            return refusal.response.status_code, ""
        return 200, ""

    def call() -> Reply:
        return _read(fleet.request("GET", "/remediation", role="viewer", user="flooder"))

    with sockets:
        return _check_rejected(
            Case("sockets", another_socket, 403, allowed=MAX_SOCKETS),
            # The link that signed `session` in may have counted as one sign-in.
            Case("sign-ins", lambda: _read(visitor.post(login, form, timeout=30)), 429, "sign-in", SIGN_INS - 2),
            Case("API calls", call, 429, f"{RATE_USER} a minute", RATE_USER),
        )


def _read(response: requests.Response) -> Reply:
    return response.status_code, response.text


def _check_rejected(*cases: Case) -> str:
    slowest = 0.0
    for case in cases:
        # A rate limit refills while it is being used, so more than `allowed` requests can succeed.
        for accepted in range(5 * case.allowed + 1):  # noqa: B007
            began = time.monotonic()
            status, text = case.send()
            if status != 200:
                break
        seconds = time.monotonic() - began
        if status != case.status or case.says not in text or accepted < case.allowed or seconds > QUICK:
            raise AssertionError(f"{case.what}: after {accepted} successes, {status} in {seconds:.1f} s: {text[:200]}")
        slowest = max(slowest, seconds)
    return f"{len(cases)} limits enforced, in at most {slowest * 1000:.0f} ms"
