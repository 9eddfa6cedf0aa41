"""With many stuck objects, a scan and a snapshot read whole kinds. They must find what reads by name find."""

from datetime import timedelta
from urllib.parse import urlsplit

import msgspec
import pytest

from dashboard.sandbox import builders as build
from limbo.config.schema import Config
from limbo.diagnosis.engine import Engine
from limbo.kube.client import Client
from limbo.kube.credentials import Credentials
from limbo.snapshot.capture import capture
from limbo.snapshot.listing import list_kind
from limbo.sources import prefetch
from limbo.sources.file_cluster import FileCluster, Snapshot
from limbo.sources.live import LiveCluster
from tests.support import unique

CONFIG = Config(stuck_after=timedelta(microseconds=1))
STUCK = 6


class RecordingClient(Client):
    def __init__(self, plane):
        super().__init__(Credentials.load(str(plane.kubeconfig), None), consistent=True)
        self.requests = []

    def _round_trip(self, method, url, body, extra):
        self.requests.append((urlsplit(url).path, "full" if extra["Accept"] == "application/json" else "metadata"))
        return super()._round_trip(method, url, body, extra)

    def reads_of(self, plural):
        return [form for path, form in self.requests if path.endswith(f"/{plural}")]


@pytest.fixture(scope="module")
def crates(stage):
    """Each is in a namespace of its own. Half are paused, and the others have a Warning event."""
    kind = build.crd(stage, f"{unique('crates')}.example.test/v1", "Crate")
    refs = [build.one(kind, "main", build.namespace(stage, unique("crates")).name) for _ in range(STUCK)]
    for number, ref in enumerate(refs):
        crate = stage.admin.create(ref, {"finalizers": [f"{kind.group}/cleanup"]}, spec={"paused": number % 2 == 0})
        stage.admin.delete(ref)
        if number % 2:
            build.warn(stage.admin, crate, "DeleteFailed", f"cannot delete shelf {number}")
    return refs


def findings(cluster, crates):
    found = Engine(cluster, CONFIG).diagnose_all()
    return [(one.object, one.causes) for one in found if one.object.group_kind.group == crates[0].group]


@pytest.fixture(scope="module")
def expected(plane, crates):
    """A new engine for each namespace reads too little to make a list."""
    live = LiveCluster.read(RecordingClient(plane))
    found = [one for ref in crates for one in Engine(live, CONFIG).diagnose_all(ref.namespace)]
    assert (len(found), str(found).count("`spec.paused`") >= 3, "cannot delete shelf 5" in str(found)) == (
        6,
        True,
        True,
    )
    return sorted(((one.object, one.causes) for one in found), key=lambda pair: pair[0].namespace)


def test_a_scan_reads_their_kind_in_full_once(plane, crates, expected):
    client = RecordingClient(plane)

    assert findings(LiveCluster.read(client, read=prefetch.Prefetcher(None)), crates) == expected
    assert client.reads_of("crates") == ["metadata", "full"]


@pytest.mark.parametrize(("one_namespace", "room"), [(True, 1000), (False, STUCK - 1)])
def test_a_kind_is_not_prefetched_for_few_objects_or_past_the_limit(plane, crates, monkeypatch, one_namespace, room):
    monkeypatch.setattr(prefetch, "MOST_OBJECTS", room)
    client = RecordingClient(plane)

    LiveCluster.read(client, read=prefetch.Prefetcher(crates[0].namespace if one_namespace else None))

    assert client.reads_of("crates") == ["metadata"]


def test_a_snapshot_gives_the_same_causes_and_lists_pods_once(plane, crates, expected):
    client = RecordingClient(plane)

    saved = msgspec.json.encode(capture(LiveCluster.read(client, read=list_kind), CONFIG, ()))

    assert findings(FileCluster(msgspec.json.decode(saved, type=Snapshot)), crates) == expected
    assert [client.reads_of(plural) for plural in ("pods", "crates", "secrets", "configmaps")] == [
        ["full"],
        ["metadata", "full"],
        ["metadata"],
        ["metadata"],
    ]
