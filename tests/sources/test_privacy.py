"""What a snapshot leaves out, and that leaving it out changes no answer."""

import json

import msgspec
import pytest

from limbo import kinds
from limbo.diagnosis.engine import Engine
from limbo.records import GroupKind
from limbo.snapshot.capture import capture, redacted
from limbo.snapshot.pseudonyms import Pseudonyms
from limbo.snapshot.scrub import scrub
from limbo.sources.dumps import read_files
from limbo.sources.file_cluster import FileCluster
from tests.diagnosis.fake import BUCKET as BUCKETS
from tests.diagnosis.fake import CONFIG
from tests.sources.test_dumps import ALL, BUCKET, DEPLOYMENT, LABELS, POD, POD_SPEC, listed, obj, write

SECRET = "hunter2planted"


def cluster_of(folder, *changed):
    objects = {one["metadata"]["uid"]: one for one in (*ALL, *changed)}
    return read_files([str(write(folder, {"all.json": listed(*objects.values())}))])


def answers(cluster):
    (found,) = Engine(cluster, CONFIG).diagnose_all()
    return found.causes[0].code, found.causes[0].controller.ready, [remedy.action for remedy in found.remedies]


def deployment(labels=LABELS, pod=POD_SPEC):
    return DEPLOYMENT | {"spec": {"replicas": 1, "template": {"metadata": {"labels": labels}, "spec": pod}}}


@pytest.mark.parametrize("label", ["env", "data", "uses-token", "example.com/original"])
def test_no_label_makes_a_running_controller_seem_down(tmp_path, label):
    labels = LABELS | {label: "Quixote"}
    live = cluster_of(tmp_path, deployment(labels), POD | {"metadata": POD["metadata"] | {"labels": labels}})
    saved = capture(live, CONFIG, [])

    assert answers(FileCluster(saved)) == answers(FileCluster(redacted(saved))) == answers(live)
    assert b"quixote" not in msgspec.json.encode(redacted(saved)).lower()


@pytest.mark.parametrize("change", [{"args": [SECRET]}, {"env": [{"name": "A", "value": SECRET}]}])
def test_revisions_that_differ_only_in_literal_values_get_the_same_remedies(tmp_path, change):
    def revision(number, workload):
        owner = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "storage", "uid": "Deployment-storage"}
        meta = {"ownerReferences": [owner], "annotations": {"deployment.kubernetes.io/revision": str(number)}}
        return obj("apps/v1", "ReplicaSet", f"storage-6d4cf56db{number + 4}", "ops", meta, spec=workload["spec"])

    before = deployment(pod=POD_SPEC | {"containers": [POD_SPEC["containers"][0] | change]})
    crashing = {"containerStatuses": [{"name": "manager", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]}
    pod = POD | {"metadata": POD["metadata"] | {"name": "storage-6d4cf56db5-x7kqs"}, "status": crashing}
    live = cluster_of(tmp_path, revision(0, before), revision(1, DEPLOYMENT), pod)
    saved = capture(live, CONFIG, [])

    def commands(cluster):
        return [remedy.command for remedy in Engine(cluster, CONFIG).diagnose_all()[0].remedies]

    assert "rollout undo" in str(commands(live))
    assert commands(FileCluster(saved)) == commands(live)
    assert answers(FileCluster(redacted(saved))) == answers(live)
    assert "rollout undo" in str(commands(FileCluster(redacted(saved))))
    assert SECRET.encode() not in msgspec.json.encode(saved)


@pytest.mark.parametrize(
    "spec",
    [
        {"extraEnv": [{"name": "A", "value": SECRET}]},
        {"envVars": {"A": SECRET}},
        {"environment": {"variables": {"A": SECRET}}},
        {"extraArgs": [SECRET]},
        {"params": [{"name": "a", "value": SECRET}]},
        {"password": {"value": SECRET}},
        {"secretKey": SECRET},
        {"annotations": {"kubernetes.io/change-cause": f"kubectl set env deploy/a A={SECRET}"}},
    ],
    ids=lambda spec: next(iter(spec)),
)
def test_a_custom_resources_literal_values_are_not_saved(spec):
    assert SECRET not in json.dumps(scrub(BUCKETS, BUCKET | {"spec": spec}))


def test_what_the_rules_read_is_saved():
    source = {"name": "A", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "a"}}}
    pod = obj("v1", "Pod", "sk-production-worker-0", "shop", spec={"nodeName": "sk-production-worker", "env": [source]})
    storage_class = obj("storage.k8s.io/v1", "StorageClass", "a", parameters={"bucketName": "b", "key": SECRET})

    assert scrub(kinds.POD, pod) == pod
    assert scrub(GroupKind("storage.k8s.io", "StorageClass"), storage_class)["parameters"] == {"bucketName": "b"}


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (json.dumps({"msg": 'bucket "quokka" is locked'}), "quokka"),
        (json.dumps({"msg": "errors in shop/quokka:\nquokka is locked"}), "quokka"),
        ("ip-10-20-30-40_0c8f", "10-20-30"),
        ("dial app.10.20.30.40.nip.io", "10.20.30"),
        ("dial [::ffff:10.20.30.40]:443", "20.30.40"),
        ("denied for arn:aws:iam::123456789012:role/a", "123456789012"),
        ("denied for Ingrid.Berg@example.com", "Ingrid"),
    ],
)
def test_a_name_in_a_message_is_replaced(text, name):
    pseudonyms = Pseudonyms()
    pseudonyms.learn(text)

    assert name not in pseudonyms.text(text)


def test_a_name_is_replaced_where_it_is_a_key(tmp_path):
    live = cluster_of(tmp_path, obj("v1", "Namespace", "quixote"), BUCKET | {"status": {"copies": {"quixote": 1}}})

    assert b"quixote" not in msgspec.json.encode(redacted(capture(live, CONFIG, [])))


def test_the_pods_of_one_workload_share_their_scrubbed_spec():
    def pod(suffix):
        mount = {"name": f"kube-api-access-{suffix}"}
        spec = {"volumes": [mount], "containers": [{"name": "app", "args": [SECRET], "volumeMounts": [mount]}]}
        return scrub(kinds.POD, obj("v1", "Pod", f"web-{suffix}", "shop", spec=spec))

    assert pod("b2c4d")["spec"] is pod("x7kqs")["spec"]
    assert pod("b2c4d")["spec"]["containers"] == [{"name": "app", "volumeMounts": [{"name": "kube-api-access"}]}]


def test_a_value_that_is_kept_in_one_field_is_still_masked_in_another():
    saved = [scrub(BUCKETS, BUCKET | {"spec": {field: "opensesame"}})["spec"] for field in ("region", "password")]

    assert saved == [{"region": "opensesame"}, {"password": "[masked]"}]
