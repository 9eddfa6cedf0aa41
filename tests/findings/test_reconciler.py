import time
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from dashboard.findings import retention
from dashboard.findings.models import Finding, Incident, Pass
from dashboard.findings.reconcile import engines, reconciler, writer
from dashboard.findings.reconcile.stored_cluster import StoredCluster
from limbo import kinds
from limbo.diagnosis import engine
from limbo.records import HELM_NAMESPACE, HELM_RELEASE, OwnerReference
from tests.diagnosis.fake import BUCKET, CLEANUP, NOW, ago

GHOST = OwnerReference("ghosts.example.com/v1", "Ghost", "boo", "uid-ghost")


def finding(record):
    return Finding.objects.get(uid=record.uid)


def incidents():
    return list(Incident.objects.order_by("pk").values_list("code", "state", "count"))


def test_a_deletion_becomes_stuck_at_its_threshold_without_any_event(watched, cluster):
    bucket = cluster.bucket(deletion_timestamp=NOW)
    watched.settle()
    assert (finding(bucket).state, incidents()) == ("deleting", [])
    cluster.now += timedelta(minutes=6)
    watched.settle()
    assert (finding(bucket).state, incidents()) == ("stuck", [("controller-unknown", "stuck", 1)])


def test_a_namespace_and_its_contents_are_one_incident_led_by_the_namespace(watched, cluster):
    cluster.operator(replicas=0)
    buckets = [cluster.bucket(name) for name in "abc"]
    cluster.delete(cluster.namespace("shop"))
    watched.settle()
    incident = Incident.objects.get()
    assert incident.summary.startswith("Namespace `shop` and 3 Buckets are blocked because")
    assert (incident.lead.name, incident.next_action) == ("shop", "Scale `storage` to 1 replica")
    for record in (*buckets, cluster.namespace("shop")):
        cluster.remove(record)
    watched.settle()
    assert incidents() == [("controller-down", "resolved", 4)]
    assert " were blocked " in Incident.objects.get().summary


def test_a_change_to_the_evidence_moves_a_finding_to_another_incident(watched, cluster):
    workload, bucket = cluster.operator(replicas=0), cluster.bucket()
    watched.settle()
    cluster.remove(workload)
    watched.settle()
    assert finding(bucket).cause == "controller-gone"
    assert incidents() == [("controller-down", "resolved", 1), ("controller-gone", "stuck", 1)]


def test_a_change_of_status_alone_is_noticed(watched, cluster):
    cluster.operator()
    bucket = cluster.bucket()
    watched.settle()
    cluster.whole[bucket.uid][1]["status"] = {"errorMessage": "the bucket is not empty"}
    watched.settle(bucket)
    assert finding(bucket).cause == "cleanup-failing"


def test_an_unrelated_change_makes_no_request_and_writes_no_finding(watched, cluster):
    cluster.bucket()
    watched.settle()
    cluster.add(kinds.CONFIG_MAP, "unrelated", "shop")
    requests = cluster.requests
    with CaptureQueriesContext(connection) as queries:
        watched.settle()
    assert cluster.requests == requests
    assert not [
        query for query in queries if query["sql"].startswith(('INSERT INTO "findings_f', 'UPDATE "findings_f'))
    ]


def test_many_objects_behind_one_controller_cost_a_few_requests(watched, cluster):
    cluster.operator(replicas=0)
    for n in range(600):
        cluster.bucket(f"b{n}")
    watched.settle()
    assert incidents() == [("controller-down", "stuck", 600)]
    assert cluster.requests < 60


@pytest.mark.parametrize("hidden", [{BUCKET}, {kinds.DEPLOYMENT, kinds.POD}])
def test_an_unreadable_kind_resolves_no_finding_and_marks_it_outdated(watched, cluster, hidden):
    cluster.operator(ready=False)
    bucket = cluster.bucket()
    watched.settle()
    cluster.hidden = hidden
    cluster.now += timedelta(days=1)
    watched.settle()
    assert incidents() == [("controller-down", "stuck", 1)]
    assert "can no longer read" in finding(bucket).diagnosis.unchecked[0].text
    cluster.hidden = set()
    watched.settle()
    assert finding(bucket).diagnosis.unchecked == ()


def test_a_stale_cluster_is_not_reconciled(watched, cluster):
    cluster.bucket()
    watched.store()
    watched.row.error = "unreachable"
    assert not watched.needed


def test_a_leftover_appears_at_its_threshold_survives_an_unreadable_kind_and_ends_when_it_is_kept(watched, cluster):
    child = cluster.add(kinds.CONFIG_MAP, "c", "shop", owners=(GHOST,), created=NOW)
    watched.settle()
    assert not Finding.objects.exists()
    assert Pass.objects.get().search_at > timezone.now()
    cluster.now += timedelta(minutes=6)
    Pass.objects.update(search_at=timezone.now())
    watched.settle()
    cluster.hidden = {kinds.CRD}
    watched.settle()
    assert incidents() == [("owner-kind-gone", "leftover", 1)]
    cluster.hidden = set()
    cluster.change(child, annotations={"kube-limbo/keep": "true"})
    watched.settle()
    assert finding(child).state == "resolved"


def test_a_fixed_namespace_opens_no_second_incident_and_history_keeps_its_cause(watched, cluster):
    cluster.operator(replicas=0)
    bucket = cluster.bucket()
    space = cluster.delete(cluster.namespace("shop"))
    watched.settle()
    cluster.remove(bucket)
    watched.settle()
    assert (finding(space).state, incidents()) == ("deleting", [("controller-down", "resolved", 2)])
    cluster.remove(space)
    watched.settle()
    assert (finding(space).state, finding(space).cause) == ("resolved", "controller-down")


@pytest.mark.parametrize("deletion", [ago(hours=1), NOW])
def test_a_finalizer_removed_while_its_controller_is_down_was_forced(watched, cluster, deletion):
    cluster.operator(replicas=0)
    bucket = cluster.bucket(deletion_timestamp=deletion)
    watched.settle()
    cluster.remove(bucket)
    watched.settle()
    assert finding(bucket).forced.split() == [CLEANUP]


def test_a_finalizer_that_a_stopping_pod_may_have_removed_was_not_forced(watched, cluster):
    cluster.operator(replicas=0)
    cluster.add(kinds.POD, "storage-1-a", "operators", deletion_timestamp=NOW + timedelta(seconds=30), grace_seconds=30)
    bucket = cluster.bucket()
    watched.settle()
    cluster.remove(bucket)
    watched.settle()
    assert (finding(bucket).state, finding(bucket).forced) == ("resolved", "")


def test_an_object_that_breaks_diagnosis_is_still_flagged_and_affects_no_other(watched, cluster, monkeypatch):
    bad, good, walk = cluster.bucket("bad"), cluster.bucket("good"), engine.walk
    monkeypatch.setattr(
        engine, "walk", lambda context, record, depth: 1 / 0 if record.name == "bad" else walk(context, record)
    )
    watched.settle()
    assert [finding(bucket).cause for bucket in (bad, good)] == ["unexplained", "controller-unknown"]


def test_a_worker_that_lost_its_lease_writes_nothing_and_its_work_is_done_again(watched, cluster, monkeypatch):
    bucket, diagnose = cluster.bucket(), writer.FindingWriter.diagnose
    watched.store()

    def overtaken(self, uid):
        Pass.objects.update(fence=99)
        diagnose(self, uid)

    with monkeypatch.context() as patch:
        patch.setattr(writer.FindingWriter, "diagnose", overtaken)
        assert not reconciler.run(watched.row.pk)
    assert not Finding.objects.exists()
    assert not reconciler.run(watched.row.pk)  # the other worker still holds the lease
    Pass.objects.update(lease_expires=timezone.now())
    watched.settle()
    assert finding(bucket).state == "stuck"


def test_pruning_deletes_only_what_was_resolved_long_ago(watched, cluster):
    old, recent = cluster.bucket("old", finalizer="a.io/a"), cluster.bucket("recent")
    cluster.bucket("open")
    watched.settle()
    cluster.remove(old)
    watched.settle()
    before = timezone.now()
    cluster.remove(recent)
    watched.settle()
    assert retention.prune(before) == 2
    assert (sorted(Finding.objects.values_list("name", flat=True)), len(incidents())) == (["open", "recent"], 1)


def test_a_kind_that_was_never_readable_does_not_keep_an_ended_cause(watched, cluster):
    cluster.hidden = {kinds.EVENT}
    workload, bucket = cluster.operator(replicas=0), cluster.bucket()
    watched.settle()
    cluster.remove(workload, remembered=False)
    cluster.operator()
    watched.settle()
    assert finding(bucket).cause == "controller-silent"


def test_deleting_only_a_release_record_leaks_its_objects(watched, cluster):
    record = cluster.add(kinds.SECRET, "sh.helm.release.v1.web.v1", "shop", labels={"owner": "helm", "name": "web"})
    role = cluster.add(kinds.CLUSTER_ROLE, "web", annotations={HELM_RELEASE: "web", HELM_NAMESPACE: "shop"})
    watched.settle()
    assert not StoredCluster(watched.row).possible_leftovers()
    cluster.remove(record)
    watched.settle()
    cluster.now += timedelta(minutes=6)
    Pass.objects.update(search_at=timezone.now())
    watched.settle()
    assert finding(role).cause == "leaked"


def test_a_deadline_does_not_wait_for_the_pause_between_runs(watched, cluster):
    bucket = cluster.bucket(deletion_timestamp=NOW)
    watched.settle()
    Pass.objects.update(rest_until=timezone.now() + timedelta(hours=1))
    cluster.now += timedelta(minutes=6)
    watched.store()
    assert watched.needed
    reconciler.run(watched.row.pk)
    assert finding(bucket).state == "stuck"


def test_a_controller_s_history_is_not_read_once_for_each_object_that_it_blocks(watched, cluster, monkeypatch):
    monkeypatch.setattr(reconciler, "SLICE", 60)
    monkeypatch.setattr(reconciler, "LONG_SLICE", 60)
    cluster.operator(replicas=0)
    for n in range(40):
        cluster.bucket(f"b{n}")
    with CaptureQueriesContext(connection) as queries:
        watched.settle()
    assert len([query for query in queries if 'FROM "watcher_event"' in query["sql"]]) < 10


def test_a_run_that_outlasts_the_watcher_s_last_report_skips_no_deletion(watched, cluster, monkeypatch):
    buckets, diagnose = [cluster.bucket(name) for name in "ab"], writer.FindingWriter.diagnose

    def slow(self, uid):
        diagnose(self, uid)
        self._cluster.heard -= timedelta(minutes=1)

    monkeypatch.setattr(writer.FindingWriter, "diagnose", slow)
    watched.store()
    reconciler.run(watched.row.pk)
    assert [finding(bucket).state for bucket in buckets] == ["stuck", "stuck"]


def test_pruning_deletes_the_open_findings_of_a_cluster_that_has_long_been_unwatched(watched, cluster):
    cluster.bucket()
    watched.settle()
    assert retention.prune(timezone.now()) == 0
    watched.row.active = False
    watched.row.save()
    assert retention.prune(watched.row.heard) == 0
    assert retention.prune(timezone.now()) == 2


@pytest.mark.parametrize(("silent_for", "kept"), [(5, "controller-down"), (600, "controller-silent")])
def test_history_keeps_the_cause_while_a_fixed_controller_catches_up(watched, cluster, silent_for, kept):
    workload, bucket = cluster.operator(replicas=0), cluster.bucket()
    watched.settle()
    cluster.remove(workload)
    cluster.operator()
    watched.settle()
    assert finding(bucket).cause == "controller-silent"
    Finding.objects.update(changed=timezone.now() - timedelta(seconds=silent_for))
    cluster.remove(bucket)
    watched.settle()
    assert (finding(bucket).state, finding(bucket).cause) == ("resolved", kept)


def test_a_long_queue_is_diagnosed_with_a_current_clock_and_leases_for_each_slice(watched, cluster, monkeypatch):
    space, diagnose = (
        cluster.add(kinds.NAMESPACE, "empty", deletion_timestamp=ago(hours=1)),
        writer.FindingWriter.diagnose,
    )
    for name in "abcdef":
        cluster.bucket(name, deletion_timestamp=NOW)
    times, leases = [], []

    def slow(self, uid):
        context = self._engine.context
        times.append(context.now)
        leases.append(context.list_full(kinds.LEASE, "kube-system"))
        diagnose(self, uid)
        time.sleep(0.01)

    monkeypatch.setattr(writer.FindingWriter, "diagnose", slow)
    monkeypatch.setattr(reconciler, "SLICE", 0.01)
    monkeypatch.setattr(reconciler, "LONG_SLICE", 0.01)
    monkeypatch.setattr(engines, "LEASES_TTL", 0)
    watched.store()
    reconciler.run(watched.row.pk)
    assert finding(space)
    assert times[5] > times[4]
    assert leases[5] is not leases[4]
