"""What every source of cluster state must do."""

import gzip
import subprocess

import msgspec
import pytest

from dashboard.sandbox import builders as build
from dashboard.sandbox.kube import Ref
from limbo import kinds
from limbo.config.schema import Config
from limbo.kube.client import Client
from limbo.kube.credentials import Credentials
from limbo.snapshot.capture import capture
from limbo.snapshot.listing import list_kind
from limbo.sources.dumps import read_files
from limbo.sources.live import LiveCluster
from tests.support import unique


@pytest.fixture(scope="module")
def space(stage):
    name = build.namespace(stage, unique("source")).name
    build.pod(stage.admin, held := Ref("v1", "Pod", "held", name), {"finalizers": ["a.example.com/b"]})
    build.pod(stage.admin, Ref("v1", "Pod", "other", name), {"labels": {"app": "other"}})
    stage.admin.create(Ref("v1", "Secret", "key", name), stringData={"a": "b"})
    stage.admin.delete(held)
    return name


@pytest.fixture(scope="module", params=["live", "snapshot", "dump"])
def source(request, plane, space, tmp_path_factory):
    file = tmp_path_factory.mktemp("source") / "file"
    if request.param == "live":
        return LiveCluster.read(Client(Credentials.load(str(plane.kubeconfig), None)))
    if request.param == "snapshot":
        live = LiveCluster.read(Client(Credentials.load(str(plane.kubeconfig), None)), read=list_kind)
        file.write_bytes(gzip.compress(msgspec.json.encode(capture(live, Config(), ()))))
    else:
        command = [
            plane.bin / "kubectl",
            f"--kubeconfig={plane.kubeconfig}",
            "get",
            "pods,secrets",
            "-n",
            space,
            "-o",
            "json",
        ]
        file.write_bytes(subprocess.run(command, capture_output=True, check=True).stdout)
    return read_files([str(file)])


def test_it_filters_records_and_full_objects_alike(source, space):
    assert source.can_list(kinds.POD, space)
    assert [record.name for record in source.deleting() if record.namespace == space] == ["held"]
    assert [record.name for record in source.records(kinds.POD, namespace=space, finalizer="a.example.com/b")] == [
        "held"
    ]
    assert [pod["metadata"]["name"] for pod in source.list_full(kinds.POD, space, labels="app=other")] == ["other"]


def test_it_never_returns_a_full_secret(source, space):
    assert [record.name for record in source.records(kinds.SECRET, namespace=space)] == ["key"]
    assert source.list_full(kinds.SECRET, space) is None


def test_every_kind_that_it_cannot_list_is_a_blind_spot(source):
    unlisted = {kind for kind, api in source.resources().items() if kinds.is_tracked(api) and not source.can_list(kind)}

    assert unlisted == {(spot.group, spot.kind) for spot in source.blind_spots() if spot.kind}
