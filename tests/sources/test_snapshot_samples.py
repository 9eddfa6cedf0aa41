"""Which objects a snapshot forecasts, to find the reads of a preflight."""

import pytest

from limbo.snapshot.samples import samples
from tests.diagnosis.fake import CLEANUP
from tests.sources.test_dumps import RBAC, obj
from tests.sources.test_privacy import cluster_of

SPEC = {"size": 1, "region": "north", "storeRef": {"kind": "Store", "name": "a"}}


def bucket(name, namespace="shop", meta=None, **spec):
    meta = {"finalizers": [CLEANUP]} | (meta or {})
    return obj("storage.example.com/v1", "Bucket", name, namespace, meta, spec=SPEC | spec)


def sampled(folder, *others):
    return [record.name for record in samples(cluster_of(folder, bucket("first"), *others).listings)]


def test_objects_that_differ_only_in_names_and_numbers_are_forecast_once(tmp_path):
    twin = bucket("second", size=2, region="south", storeRef={"kind": "Store", "name": "b"})

    assert sampled(tmp_path, twin) == ["first"]


@pytest.mark.parametrize(
    "difference",
    [
        {"namespace": "ops"},
        {"meta": {"finalizers": ["other.example.com/b"]}},
        {"meta": {"labels": {"protected": "yes"}}},
        {"storeRef": {"kind": "ClusterStore", "name": "a"}},
        {"storeRef": {"kind": "Store", "name": "a", "apiGroup": "other.example.com"}},
        {"backupRef": {"name": "a"}},
    ],
    ids=str,
)
def test_an_object_that_may_need_other_reads_is_forecast_too(tmp_path, difference):
    assert sampled(tmp_path, bucket("second", **difference)) == ["first", "second"]


def test_an_object_that_a_role_names_is_forecast_too(tmp_path):
    rule = {"apiGroups": ["*"], "resources": ["buckets"], "verbs": ["update"], "resourceNames": ["second"]}

    assert sampled(tmp_path, bucket("second"), obj(RBAC, "ClusterRole", "one", rules=[rule])) == ["first", "second"]
