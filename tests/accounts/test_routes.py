"""Every route and socket of a real Limbo, as a stranger, each role, an out-of-scope user and one in no team."""

import json
import re
from collections import defaultdict
from contextlib import ExitStack

import pytest
from django.urls import URLResolver, get_resolver, resolve
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from dashboard.findings.routing import websocket_urlpatterns
from dashboard.server.http.api_routes import URLCONF
from tests.accounts import world as worlds
from tests.accounts.routes import ADMIN, OPERATOR, PUBLIC, ROUTES, SOCKETS, VIEWER
from tests.support import until
from tests.support.server import open_socket

ROLES = [VIEWER, OPERATOR, ADMIN]
GUARDED = [route for route in ROUTES if route.role != PUBLIC]
READS = [route for route in GUARDED if route.method == "GET" or route.asks]
WRITES = [route for route in GUARDED if route not in READS]
# django-ninja adds this only to reverse the API's prefix; it returns 404 to everyone.
UNUSED = {"api/v1/"}


def each(routes):
    return pytest.mark.parametrize("route", routes, ids=str)


def names_a_target(route):
    return "{" in route.path or any("{" in value for value in (route.body or {}).values())


def sample(route):
    return route.path.partition("?")[0].format_map(defaultdict(lambda: 1))


def to_sign_in(reply):
    return reply.status_code == 401 or (reply.is_redirect and reply.headers["Location"].startswith("/login"))


def patterns(resolver, prefix=""):
    for entry in resolver.url_patterns:
        route = prefix + str(entry.pattern)
        yield from patterns(entry, route) if isinstance(entry, URLResolver) else [route]


@pytest.fixture(scope="module")
def world(plane, stage, tmp_path_factory):
    with worlds.build(plane, stage, tmp_path_factory.mktemp("world")) as world:
        yield world


def test_the_table_knows_every_route_and_socket():
    known = {resolve(sample(route), URLCONF).route.replace("^", "") for route in ROUTES}

    unknown = {route.replace("^", "") for route in patterns(get_resolver(URLCONF))} - known - UNUSED

    assert not unknown, "add these to tests/accounts/routes.py"
    assert [str(entry.pattern) for entry in websocket_urlpatterns] == SOCKETS


@pytest.mark.django_db
def test_the_table_knows_every_method(admin, signed_in, with_token):
    listed, callers = defaultdict(set), {False: signed_in(admin), True: with_token(admin)}
    for route in ROUTES:
        listed[sample(route), route.by_token].add(route.method)

    for (path, by_token), methods in listed.items():
        if path == "/api/v1/openapi.json":  # django-ninja serves it to any method
            continue
        allowed = callers[by_token].generic("PATCH", path).headers.get("Allow", "ANY").split(", ")
        assert set(allowed) - {"HEAD"} == methods, path


@each([route for route in ROUTES if not route.by_token])
def test_a_page_declares_who_may_use_it(route):
    assert (resolve(sample(route), URLCONF).func.required_role is None) == (route.role == PUBLIC)


@each(ROUTES)
def test_a_stranger_is_sent_to_sign_in_and_learns_nothing(world, route):
    reply = world.people["stranger"].use(route, world.foreign)

    assert reply.status_code < 500 if route.role == PUBLIC else to_sign_in(reply)
    assert not world.leaks(reply.text)
    assert "default-src 'none'" in reply.headers["Content-Security-Policy"]


@each(READS)
def test_a_role_reads_what_the_table_says(world, route):
    answers = {role: world.people[role].use(route, world.foreign).status_code for role in ROLES}

    assert answers == {role: 200 if ROLES.index(role) >= ROLES.index(route.role) else 403 for role in ROLES}


@each(READS)
def test_nothing_out_of_scope_can_be_read(world, route):
    for who in ("outsider", "teamless"):
        foreign = world.people[who].use(route, world.foreign)
        named = names_a_target(route) or (who == "teamless" and "cluster=" in route.path)
        assert foreign.status_code in ((403, 404, 422) if named else (200, 403)), who
        assert not world.leaks(foreign.text), who
    if names_a_target(route):
        own = world.people["outsider"].use(route, world.own)
        assert own.status_code == 200 or route.role == ADMIN or "{deletion}" in route.path
        assert not world.leaks(own.text)


def test_every_name_that_is_looked_for_is_one_that_an_admin_is_shown(world):
    shown = world.people["admin"].use(next(r for r in READS if r.path == "/api/v1/findings"), {}).text

    assert [name for name in world.secrets if name not in shown] == []


def test_no_link_that_the_outsider_is_shown_leads_to_a_leak_or_a_refusal(world):
    outsider, queue, seen = world.people["outsider"], ["/"], {"/"}
    while queue:
        reply = outsider.page("GET", path := queue.pop())
        assert reply.status_code < 400, path
        assert not world.leaks(reply.text), path
        links = set(re.findall(r'(?:href|hx-get)="(/(?!static/)[^"?#]*)', reply.text)) - seen
        queue, seen = [*queue, *links], seen | links

    assert {f"/findings/{world.own['finding']}", f"/plans/{world.own['applied']}"} <= seen


def test_no_alert_to_the_outsiders_team_leaks(world):
    def causes():
        return {alert["incident"]["cause"] for alert in list(world.team_alerts)}

    until("the team's alerts", lambda: {"controller-down", "admission-denied", "webhook-unreachable"} <= causes())

    assert not world.leaks(json.dumps(list(world.team_alerts)))


def test_the_outsider_is_still_told_what_kind_of_thing_is_in_the_way(world):
    findings = world.limbo.findings(token=world.people["outsider"].token)

    culprits = {cause["culprit"]["kind"] for f in findings for cause in f["causes"] if cause["culprit"]}

    assert culprits == {"Deployment", "Node", "ValidatingAdmissionPolicy", "ValidatingWebhookConfiguration"}


@each([route for route in READS if "{" in route.path])
def test_an_id_that_cannot_exist_is_not_found(world, route):
    assert world.people["admin"].use(route, defaultdict(lambda: 10**30)).status_code in (404, 422)


@each([route for route in ROUTES if route.method != "GET" and not route.by_token])
def test_a_form_without_its_csrf_token_is_refused(world, route):
    reply = world.people["admin"].page(route.method, route.path.format_map(world.foreign), csrf=False)

    assert reply.status_code == 403


@each(WRITES)
def test_a_write_does_nothing_for_a_lesser_role_or_from_outside_the_scope(world, route):
    lesser = ROLES[: ROLES.index(route.role)]
    outside = ["outsider", "teamless"] if names_a_target(route) or route.role == ADMIN else []

    with world.nothing_done():
        for who in (*lesser, *outside):
            reply = world.people[who].use(route, world.foreign)
            if reply.is_redirect and who in outside:  # the refusal may be a message on the next page
                reply = world.people[who].page("GET", reply.headers["Location"])
            else:
                assert reply.status_code in (403, 404), who
            assert who in lesser or not world.leaks(reply.text), who


def test_the_outsider_cannot_reach_out_through_a_finding_of_their_own(world):
    finding = world.limbo.get(f"/findings/{world.own['finding']}")
    scale_up = next(remedy["id"] for remedy in finding["remedies"] if remedy["action"] == "scale-up-controller")
    outsider = world.people["outsider"]
    path = f"/findings/{finding['id']}/remedies/{scale_up}"

    wish = {"finding": finding["id"], "remedy": scale_up}
    with world.nothing_done():
        replies = [world.limbo.request("POST", "/plans", wish, token=outsider.token), outsider.page("POST", path)]
    replies += [outsider.page("GET", f"/findings/{finding['id']}"), outsider.page("GET", f"{path}/preview")]

    assert replies[0].status_code == 403
    assert not world.leaks("".join(reply.text for reply in replies))


def test_a_socket_refuses_a_stranger_and_another_site(world):
    cookies = "; ".join(f"{cookie.name}={cookie.value}" for cookie in world.people["admin"].session.cookies)

    for path in SOCKETS:
        for origin, cookie in ((world.limbo.url, "a=b"), ("http://127.0.0.1:9", cookies), (None, cookies)):
            with pytest.raises(InvalidStatus, match="403"):
                connect(
                    f"ws://127.0.0.1:{world.limbo.port}/{path}",
                    origin=origin,
                    additional_headers={"Cookie": cookie},
                    proxy=None,
                    open_timeout=60,
                )


def test_a_socket_tells_each_user_only_the_name_of_a_topic(world):
    with ExitStack() as stack:
        sessions = [world.people[who].session for who in worlds.PEOPLE]
        sockets = [stack.enter_context(open_socket(world.limbo.url, session)) for session in sessions]

        world.people["asker"].page("POST", "/tokens", {"role": "viewer", "days": "1"})

        for socket in sockets:
            heard = []
            while {"topic": "audit"} not in heard:
                heard.append(json.loads(socket.recv(60)))
                assert list(heard[-1]) == ["topic"]
                assert heard.count({"topic": "beat"}) < 3, "a new audit entry prompted nobody"


# Last, because these change what the others read.
@each(WRITES)
def test_a_write_gets_through_for_the_role_that_the_table_gives(world, route):
    # A hold can be lifted only once, and the page has already lifted the foreign one.
    ids = world.own if "{hold}" in route.path and route.by_token else world.foreign

    reply = world.people[route.role].use(route, ids)

    assert reply.status_code in (200, 201, 202, 204, 302, 400, 409), reply.text[:500]
    assert not to_sign_in(reply)
