"""Sends the same requests to the benchmark's mock and to a real API server, and compares the responses."""

import json

import pytest

from bench.mock import scenarios
from bench.mock.client import Mock
from bench.mock.kinds import GROUP
from dashboard.sandbox import builders
from limbo.kube.client import Client
from limbo.kube.credentials import Credentials
from limbo.kube.decode import METADATA_LIST, METADATA_ONLY
from limbo.kube.discovery import discover
from limbo.kube.errors import ApiError, TimedOut
from limbo.kube.kubeconfig import load_context
from limbo.records import GroupKind
from tests.support import unique, until

STUCK = ["stuck-0", "stuck-1", "stuck-2"]


class Server:
    """Has the three stuck objects of a kind. `touch` creates or updates a healthy one."""

    def __init__(self, kubeconfig, group, namespace, touch):
        self.client = Client(Credentials(load_context(str(kubeconfig), None)))
        self.things = until(
            "kind in discovery", lambda: discover(self.client).resources.get(GroupKind(group, "Thing0"))
        )
        self.namespace, self.touch = namespace, touch

    def list(self, accept="application/json", namespace=None, **query):
        return self.client.request("GET", self.things.path(namespace), accept=accept, query=query)

    def watch(self, version):
        query = {"watch": "true", "resourceVersion": version, "timeoutSeconds": 1}
        body = self.client.send("GET", self.things.path(None), accept=METADATA_ONLY, query=query)
        return [json.loads(line) for line in body.splitlines()]


@pytest.fixture(scope="module")
def mock(servers):
    with Mock(objects=4, kinds=1) as mock:  # too few for a calm custom resource
        mock.play(scenarios.storm)(len(STUCK))
        yield mock


@pytest.fixture(scope="module")
def mocked(mock):
    return Server(mock.kubeconfig, GROUP, "ns-0", mock.play(scenarios.touch))


@pytest.fixture(scope="module")
def real(plane, stage):
    kube, word = plane.admin, unique()
    kind = builders.crd(stage, f"{word}.example.com/v1", "Thing0")
    for number, name in enumerate(STUCK):
        builders.namespace(stage, namespace := f"{word}-{number}")
        kube.create(ref := builders.one(kind, name, namespace), {"finalizers": ["op0.vendor0.io/cleanup"]}, spec={})
        kube.delete(ref)
    healthy = builders.one(kind, "healthy", f"{word}-0")

    def touch():
        if kube.get(healthy):
            kube.merge(healthy, {"status": {"tick": unique()}})
        else:
            kube.create(healthy)

    return Server(plane.kubeconfig, kind.group, healthy.namespace, touch)


def stuck_in(page):
    return [item["metadata"]["name"] for item in page["items"] if "deletionTimestamp" in item["metadata"]]


def discovery(server):
    return server.things.plural, server.things.version, server.things.namespaced


def pages(server):
    first = server.list(limit=2)
    second = server.list(limit=2, **{"continue": first["metadata"]["continue"]})
    return len(first["items"]), sorted(stuck_in(first) + stuck_in(second)), bool(second["metadata"].get("continue"))


def metadata_only(server):
    page = server.list(METADATA_LIST)
    return page["kind"], {(item["kind"], *sorted(item)) for item in page["items"]}


def filters(server):
    selectors = [{"fieldSelector": "metadata.name=stuck-1"}, {"labelSelector": "no=such"}]
    return [stuck_in(server.list(**query)) for query in (*selectors, {"namespace": server.namespace})]


def get(server):
    found = server.client.get(server.things, server.namespace, "stuck-0")
    with pytest.raises(ApiError) as missing:
        server.client.request("GET", server.things.path(server.namespace, "stuck-1"))
    meta = found["metadata"]
    return sorted(found), meta["finalizers"], meta["deletionGracePeriodSeconds"], missing.value.status


def resumed_watch(server):
    version = server.list()["metadata"]["resourceVersion"]
    server.touch()
    server.touch()
    events = server.watch(version)
    resumed = server.watch(events[0]["object"]["metadata"]["resourceVersion"])
    return [[(event["type"], event["object"]["kind"]) for event in each] for each in (events, resumed)]


@pytest.mark.parametrize("observe", [discovery, pages, metadata_only, filters, get, resumed_watch])
def test_the_mock_responds_as_the_api_server_does(mocked, real, observe):
    assert observe(mocked) == observe(real)


def test_the_mock_counts_each_type_of_request(mock, mocked):
    before = mock.counts()
    version = mocked.list()["metadata"]["resourceVersion"]
    mocked.list(limit=1)
    mocked.list(namespace="ns-0")
    mocked.client.get(mocked.things, "ns-0", "stuck-0")
    mocked.watch(version)

    assert mock.counts() - before == {"list": 1, "probe": 1, "read": 2, "watch": 1}


def test_the_mock_counts_a_watch_that_the_client_drops(mock, mocked):
    query = {"watch": "true", "resourceVersion": mocked.list()["metadata"]["resourceVersion"], "timeoutSeconds": 600}
    before = mock.counts()["dropped"]
    with pytest.raises(TimedOut):
        Client(mocked.client.credentials, timeout=0.3).send("GET", mocked.things.path(None), query=query)

    until("dropped watch", lambda: mock.counts()["dropped"] > before, 30)
    assert mock.counts()["open"] == 0
