"""Faults that a real API server does not produce on demand, from a stand-in that serves one kind."""

import dataclasses
import json
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from limbo.kube import listwatch
from limbo.kube.credentials import Credentials
from limbo.kube.kubeconfig import KubeconfigContext, Server, User
from tests.support import until
from tests.watcher.harness import Running, cluster, coverage, covered, fresh
from watcher.models import Coverage, Item, Tombstone
from watcher.service import Target
from watcher.signals import cluster_changed
from watcher.watch import probe, reflector, reflector_set, supervisor

pytestmark = pytest.mark.django_db(transaction=True)

DROP = object()  # closes the connection without a response


class StandIn(ThreadingHTTPServer):
    """`lists` and `watches` hold what to answer next: a status, None to hang, DROP, or a watch's events."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.names, self.revision, self.ahead, self.token = ["a", "b"], 100, 0, "first"
        self.verbs, self.discovery, self.served = ["list", "watch", "delete"], 200, True
        self.lists, self.watches, self.listed = [], [], 0
        self.groups_status = 200
        self.queued, self.identity_reads = 0, 0  # the seconds for which a read of the identity waits, and their count
        self.hang_up, self.uid, self.identity_status = threading.Event(), "", 200

    def end_watches(self):
        ending, self.hang_up = self.hang_up, threading.Event()
        ending.set()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        served = {"name": "namespaces", "kind": "Namespace", "verbs": server.verbs}
        fixed = {
            "/api": (200, {"kind": "APIVersions", "versions": ["v1"]}),
            "/apis": (server.groups_status, {"kind": "APIGroupList"}),
            "/api/v1": (server.discovery, {"resources": [served] if server.served else []}),
        }
        if self.headers["Authorization"] != f"Bearer {server.token}":
            self.send(401)
        elif url.path != "/api/v1/namespaces":
            self.send(*fixed.get(url.path, (404, {})))
        elif "watch" in (query := parse_qs(url.query)):
            self.watch()
        elif "fieldSelector" in query:
            server.identity_reads += 1
            time.sleep(server.queued)
            items = [{"metadata": {"name": "kube-system", "uid": server.uid}}] * bool(server.uid)
            self.send(server.identity_status, {"items": items, "metadata": {"resourceVersion": str(server.revision)}})
        else:
            self.page(query)

    def page(self, query):
        server, start, size = self.server, int(query.get("continue", [0])[0]), int(query["limit"][0])
        assert "resourceVersion" not in query, "such a list may be stale"
        server.listed += size > 1
        status = server.lists.pop(0) if server.lists and size > 1 else 200
        if status is None:
            server.hang_up.wait()
            return
        more = str(start + size) if start + size < len(server.names) else ""
        items = [{"metadata": {"name": name, "uid": name}} for name in server.names[start : start + size]]
        self.send(status, {"items": items, "metadata": {"resourceVersion": str(server.revision), "continue": more}})

    def watch(self):
        hang_up = self.server.hang_up
        answer = self.server.watches.pop(0) if self.server.watches else None
        if isinstance(answer, int):
            self.send(answer)
        elif answer is not DROP:
            self.send(200, answer or b"")
            answer or hang_up.wait()

    def send(self, status, body=None):
        self.send_response_only(status)
        self.send_header("Date", formatdate(time.time() + self.server.ahead, usegmt=True))
        self.end_headers()
        body = body if status == 200 else {"message": f"refused with {status}"}
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())


def error_event(code):
    return json.dumps({"type": "ERROR", "object": {"code": code, "message": f"failed with {code}"}}).encode() + b"\n"


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(listwatch, "FIRST_DELAY", 0.01)
    monkeypatch.setattr(listwatch, "PAGE", 2)
    monkeypatch.setattr(reflector, "STABLE_AFTER", 0.3)
    monkeypatch.setattr(supervisor, "PROBE_EVERY", 0.5)
    with StandIn() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.end_watches()
        server.shutdown()


@pytest.fixture
def watcher(server):
    context = KubeconfigContext("stand-in", Server(f"http://127.0.0.1:{server.server_port}"), User(token=server.token))
    return Running(Target("sandbox", lambda: Credentials(context)))


@pytest.fixture
def states():
    """Every state that the kind's coverage was committed in."""
    seen = set()

    def look(**_):
        seen.update(Coverage.objects.filter(name="namespaces").values_list("state", flat=True))

    cluster_changed.connect(look)
    yield seen
    cluster_changed.disconnect(look)


def names(model):
    return sorted(model.objects.values_list("name", flat=True))


@pytest.mark.parametrize("status", [403, 429, 500])
def test_passing_refusals_are_no_blind_spot(server, watcher, states, monkeypatch, status):
    monkeypatch.setattr(reflector, "GRACE", 600)
    server.lists, server.watches = [status] * 2, [status]
    with watcher:
        fresh()

        assert names(Item) == ["a", "b"]
    assert states <= {"syncing", "watching"}


@pytest.mark.parametrize("failures", [[429] * 4, [DROP] * 8, [401] * 8, [403], [429, 429, 500, 500]])
def test_a_watch_resumes_after_failures_and_lists_after_a_410(server, watcher, failures):
    with watcher:
        fresh()
        server.watches = list(failures)
        server.end_watches()
        until("refusal", lambda: not server.watches)
        time.sleep(0.5)
        covered("namespaces", "watching")
        assert server.listed == 1

        server.names, server.watches = ["b"], [error_event(410)]
        server.end_watches()

        until("list", lambda: names(Tombstone) == ["a"])


def test_a_list_that_fails_halfway_is_a_blind_spot_that_buries_nothing_and_outlives_a_restart(
    server, watcher, states, monkeypatch
):
    monkeypatch.setattr(reflector, "LONG_GRACE", 0)
    server.names = ["a", "b", "c"]
    with watcher:
        fresh()
    server.lists = [200, 500] * 1000
    with watcher:
        fresh()
        before = coverage("namespaces")
    assert (before.state, before.reason) == ("failing", "refused with 500")

    states.clear()
    monkeypatch.setattr(reflector, "GRACE", 0)
    with watcher:
        fresh()

    assert (states, coverage("namespaces").since) == ({"failing"}, before.since)
    assert (names(Item), names(Tombstone)) == (["a", "b", "c"], [])


def test_a_list_that_hangs_is_given_up_on_so_that_the_cluster_can_be_fresh(server, watcher, monkeypatch):
    monkeypatch.setattr(listwatch, "TIMEOUT", 0.2)
    monkeypatch.setattr(reflector, "GRACE", 600)
    server.lists = [None] * 1000
    with watcher:
        fresh()

        assert "timed out" in covered("namespaces", "failing").reason


def test_an_unserved_kind_is_forgotten_once_it_is_excluded(server, watcher, monkeypatch):
    monkeypatch.setattr(reflector_set, "GRACE", 0.5)
    with watcher:
        fresh()
    server.served = False
    with watcher:
        fresh()
        assert (coverage("namespaces").state, names(Item)) == ("unserved", ["a", "b"])

    with Running(dataclasses.replace(watcher.targets[0], exclude=("namespaces",))):
        fresh()
        assert (coverage("namespaces"), names(Item), names(Tombstone)) == (None, [], [])


@pytest.mark.parametrize("event", [error_event(500), b"<html>\n"])
def test_a_watch_that_only_ever_fails_is_a_blind_spot(server, watcher, monkeypatch, event):
    monkeypatch.setattr(reflector, "GRACE", 0.2)
    server.watches = [event] * 1000
    with watcher:
        assert covered("namespaces", "failing").reason


def test_a_kind_without_watch_is_polled_if_it_can_be_deleted(server, watcher, monkeypatch):
    monkeypatch.setattr(reflector, "POLL_EVERY", 0.1)
    server.verbs = ["list", "delete"]
    with watcher:
        fresh()
        server.names = ["b"]
        until("poll", lambda: names(Tombstone) == ["a"])

    server.verbs = ["list"]
    with watcher:
        fresh()
        assert coverage("namespaces").state == "unfollowed"


def test_a_group_whose_discovery_fails_keeps_its_kinds_and_their_objects(server, watcher, monkeypatch):
    monkeypatch.setattr(reflector_set, "GRACE", 0)
    with watcher:
        fresh()
    server.discovery = 503
    with watcher:
        fresh()

        assert dict(Coverage.objects.values_list("name", "state")) == {"namespaces": "watching", "v1": "failing"}
    assert names(Item) == ["a", "b"]


def test_an_etcd_that_goes_back_in_time_with_no_outage_is_noticed(server, watcher):
    with watcher:
        heard = fresh().heard
        for _ in range(2):
            heard = until("probe", lambda last=heard: (now := cluster().heard) != last and now)
        server.names, server.revision = ["b"], 50

        until("list", lambda: names(Tombstone) == ["a"])


def test_lists_that_queue_under_a_healthy_server_end_no_watch(server, watcher, monkeypatch, caplog):
    monkeypatch.setattr(probe, "TIMEOUT", 1)
    with watcher:
        fresh()
        listed, server.queued = server.listed, 1.5
        enough = server.identity_reads + 4

        until("several probes", lambda: server.identity_reads >= enough)

    assert server.listed == listed
    assert "is stale" not in caplog.text


def test_overloaded_discovery_makes_the_cluster_stale_and_ends_no_watch(server, watcher, monkeypatch):
    monkeypatch.setattr(supervisor, "DISCOVER_EVERY", 0.1)
    with watcher:
        fresh()
        server.groups_status = 429
        assert "429" in until("error", lambda: cluster().error)

        server.groups_status = 200
        fresh()

    assert server.listed == 1


def test_history_is_timed_by_the_clusters_clock(server, watcher):
    server.ahead = 3600
    with watcher:
        row = fresh()
        server.names, server.watches = [], [error_event(410)]
        server.end_watches()
        stone = until("tombstone", Tombstone.objects.first)

    assert row.clock_offset == pytest.approx(3600, abs=30)
    assert (stone.at - row.heard).total_seconds() == pytest.approx(3600, abs=120)


def test_credentials_that_stop_working_make_the_cluster_stale(server, watcher):
    with watcher:
        fresh()
        server.token = "second"

        assert "401" in until("error", lambda: cluster().error)
        assert not cluster().synced


def replaced():
    until("replacement", lambda: cluster().replaced and cluster().fresh)
    return cluster().uid, names(Item), names(Tombstone)


def test_a_cluster_that_was_replaced_while_nobody_watched_leaves_no_tombstones(server, watcher):
    server.uid = "old"
    with watcher:
        assert (fresh().uid, cluster().replaced) == ("old", None)
    server.uid, server.names = "new", ["c"]
    with watcher:
        assert replaced() == ("new", ["c"], [])


@pytest.mark.parametrize("noticed_by", ["probe", "list"])
def test_a_replacement_is_noticed_without_an_outage(server, watcher, monkeypatch, noticed_by):
    server.uid = "old"
    if noticed_by == "list":
        monkeypatch.setattr(supervisor, "PROBE_EVERY", 600)
    with watcher:
        fresh()
        server.uid, server.names = "new", ["c"]
        if noticed_by == "list":
            server.watches = [error_event(410)]
            server.end_watches()

        assert replaced() == ("new", ["c"], [])


def test_a_new_cluster_is_not_listed_until_it_has_kube_system(server, watcher):
    server.uid = "old"
    with watcher:
        fresh()
    server.uid, server.names = "", []
    with watcher:
        until("refusal", lambda: "no namespace kube-system" in cluster().error)
        assert names(Item) == ["a", "b"]
        server.uid = "new"

        assert replaced() == ("new", [], [])


def test_a_cluster_whose_identity_is_unreadable_is_watched_and_identified_later(server, watcher):
    server.uid, server.identity_status = "only", 403
    with watcher:
        assert fresh().uid == ""
        server.identity_status = 200
        until("identity", lambda: cluster().uid == "only")

        assert (cluster().replaced, names(Item)) == (None, ["a", "b"])


def test_clusters_come_go_and_change_while_the_watcher_runs(server, watcher):
    (first,) = watcher.targets
    with watcher:
        fresh()
        watcher.targets = [dataclasses.replace(first, name="other")]
        fresh("other")
        until("removal", lambda: not cluster().active)
        assert Item.objects.filter(cluster__name="sandbox").exists()

        watcher.targets = [dataclasses.replace(first, name="other", exclude=("namespaces",))]
        until("exclusion", lambda: not Item.objects.filter(cluster__name="other").exists())

        watcher.targets = [first]
        fresh()
    assert names(Tombstone) == []
