"""What thousands of stuck objects cost the reconciler, counted in requests and diagnoses."""

import json
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from dashboard.findings.models import Finding, Incident, Pass
from dashboard.findings.reconcile import engines, reconciler, writer
from limbo import kinds
from limbo.diagnosis.core import batching, context
from limbo.diagnosis.core.dependencies import ObjectChange
from tests.diagnosis.fake import ago
from watcher.models import Cluster, Item, Revision


@pytest.fixture(autouse=True)
def no_time_passes(monkeypatch):
    """Make the counts the same on a slow machine."""
    monkeypatch.setattr(reconciler, "SLICE", 60)
    monkeypatch.setattr(reconciler, "LONG_SLICE", 60)
    monkeypatch.setattr(engines, "LEASES_TTL", 3600)
    monkeypatch.setattr(context, "MIN_POLL", timedelta(hours=1))
    monkeypatch.setattr(context, "RETRY", timedelta(hours=1))
    monkeypatch.setattr(batching, "BURST_GAP", timedelta(hours=1))


@pytest.fixture
def diagnosed(monkeypatch):
    """The UID of each object that the reconciler diagnoses, in order."""
    uids, diagnose = [], writer.FindingWriter.diagnose
    monkeypatch.setattr(writer.FindingWriter, "diagnose", lambda self, uid: (uids.append(uid), diagnose(self, uid)))
    return uids


def storm(cluster, count, namespaces=1):
    cluster.operator()
    return [cluster.bucket(f"b{n}", f"shop-{n % namespaces}") for n in range(count)]


def test_reads_grow_with_neither_the_stuck_objects_nor_their_namespaces(watched, cluster):
    cluster.rights = True
    storm(cluster, 120, namespaces=60)
    watched.settle()

    assert Finding.objects.filter(state="stuck").count() == 120
    assert cluster.requests < 50


def test_updates_to_a_healthy_object_of_the_same_kind_cause_no_read_and_no_diagnosis(watched, cluster, diagnosed):
    storm(cluster, 30)
    healthy = cluster.bucket("healthy", "shop-0", deletion_timestamp=None)
    watched.settle()
    requests, diagnosed[:] = cluster.requests, []

    watched.settle(healthy)
    cluster.change(healthy, labels={"n": "1"})
    watched.settle()

    assert (cluster.requests, diagnosed) == (requests, [])


def test_pods_that_come_and_go_elsewhere_cause_no_diagnosis(watched, cluster, diagnosed):
    storm(cluster, 30)
    cluster.add(kinds.POD, "first", "batch")
    watched.settle()
    diagnosed.clear()

    job = cluster.add(kinds.POD, "job", "batch")
    watched.settle()
    cluster.remove(job)
    watched.settle()

    assert diagnosed == []


def test_a_new_status_is_read_although_the_object_was_in_a_list(watched, cluster, diagnosed):
    *_, last = storm(cluster, 30)
    cluster.whole[last.uid][1]["status"] = {"errorMessage": "a timeout"}
    watched.settle()
    requests, diagnosed[:] = cluster.requests, []

    cluster.whole[last.uid][1]["status"] = {"errorMessage": "the bucket is not empty"}
    watched.settle(last)

    assert "not empty" in Finding.objects.get(uid=last.uid).body
    assert (cluster.requests - requests, set(diagnosed)) == (1, {last.uid})


@pytest.mark.parametrize("has_uid", [True, False])
def test_a_warning_event_outdates_only_the_object_that_it_is_about(watched, cluster, diagnosed, has_uid):
    *_, last = storm(cluster, 10)
    watched.settle()
    diagnosed.clear()
    watched.settle(ObjectChange("uid-of-a-healthy-pod", last.namespace, "web"))
    assert diagnosed == []

    about = {"kind": last.kind, "name": last.name, "uid": last.uid if has_uid else ""}
    event = {"type": "Warning", "reason": "Failed", "message": "no", "lastTimestamp": ago(minutes=1).isoformat()}
    cluster.add(kinds.EVENT, "e", last.namespace, top=event | {"involvedObject": about})
    watched.settle(ObjectChange(about["uid"], last.namespace, last.name))

    assert Finding.objects.get(cause="cleanup-failing").uid == last.uid


def test_a_cluster_wide_denial_does_not_decide_for_a_namespace(cluster):
    buckets = storm(cluster, 20, namespaces=20)
    cluster.allowed = lambda access: access.namespace not in (None, buckets[-1].namespace)

    denied = [one.object for one in cluster.engine().diagnose_all() if one.causes[0].code == "controller-forbidden"]

    assert denied == [buckets[-1].ref]


def test_a_change_whose_revision_was_pruned_outdates_its_whole_kind(watched, cluster):
    *_, last = storm(cluster, 10)
    watched.settle()

    cluster.whole[last.uid][1]["status"] = {"errorMessage": "the bucket is not empty"}
    watched.store(last)
    Revision.objects.all().delete()
    watched.settle()

    assert Finding.objects.get(cause="cleanup-failing").uid == last.uid


def test_another_cause_does_not_wait_behind_a_storm_which_is_a_backlog_until_it_ends(
    watched, cluster, diagnosed, monkeypatch
):
    watched.settle()
    storm(cluster, 100)
    other = cluster.add(kinds.CONFIG_MAP, "other", "shop", finalizers=("a.io/b",), deletion_timestamp=ago(hours=1))
    backlogs, write = [], writer.FindingWriter.write
    monkeypatch.setattr(reconciler, "BACKLOG_FROM", 40)
    monkeypatch.setattr(
        writer.FindingWriter, "write", lambda self: (backlogs.append(Pass.objects.get().backlog), write(self))[1]
    )

    watched.settle()

    assert other.uid in diagnosed[:2]
    assert backlogs[0] >= 40
    assert Pass.objects.get().backlog == 0


def test_a_storm_that_keeps_growing_is_diagnosed_oldest_first(watched, cluster, diagnosed, monkeypatch):
    watched.settle()
    early, late, write = storm(cluster, 30), [], writer.FindingWriter.write

    def write_and_grow(self):
        if not late:
            late.extend(cluster.bucket(f"late-{n}") for n in range(30))
            watched.store()
        return write(self)

    monkeypatch.setattr(reconciler, "SLICE", 0.001)
    monkeypatch.setattr(reconciler, "LONG_SLICE", 0.001)
    monkeypatch.setattr(writer.FindingWriter, "write", write_and_grow)
    watched.settle()

    assert {record.uid for record in early} <= set(diagnosed[:31])


def test_in_a_storm_the_counts_in_other_findings_wait_for_a_pause(watched, cluster, diagnosed, monkeypatch):
    monkeypatch.setattr(engines, "MANY", 5)
    cluster.operator(replicas=0)
    first, *_ = [cluster.bucket(f"b{n}") for n in range(10)]
    watched.settle()
    diagnosed.clear()

    late = cluster.bucket("late")
    watched.store()
    Pass.objects.update(awaited_rest_until=None)
    reconciler.run(watched.row.pk)
    assert diagnosed == [late.uid]

    watched.settle()
    assert Finding.objects.get(uid=first.uid).diagnosis.remedies[0].releases_count == 10


def test_many_incidents_are_written_with_a_few_queries(watched, cluster):
    for n in range(100):
        cluster.bucket(f"b{n}", finalizer=f"team-{n}.example.org/cleanup")

    with CaptureQueriesContext(connection) as queries:
        watched.settle()

    assert Incident.objects.filter(count=1, lead__isnull=False).count() == 100
    assert sum("findings_incident" in query["sql"] for query in queries) < 25


@pytest.mark.skipif(connection.vendor != "postgresql", reason="SQLite plans its queries without statistics")
def test_postgresql_knows_the_size_of_a_new_cluster_before_it_is_diagnosed(watched, cluster):
    older = Cluster.objects.create(name="older")
    Item.objects.bulk_create(Item(cluster=older, uid=str(n), digest=n) for n in range(600))
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE watcher_item")
    for n in range(600):
        cluster.add(kinds.CONFIG_MAP, f"c{n}")

    watched.settle()

    [plan] = json.loads(Item.objects.filter(cluster=watched.row).explain(format="json"))
    assert plan["Plan"]["Plan Rows"] > 500
