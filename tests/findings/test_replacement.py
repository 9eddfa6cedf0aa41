"""What happens to findings and incidents when another cluster takes a cluster's name."""

import pytest
from django.test import Client

from dashboard.accounts.auth import tokens
from dashboard.accounts.models import AuditEntry, User
from dashboard.findings.models import Finding, Incident, Pass
from dashboard.findings.reconcile import lease, reconciler
from dashboard.findings.reconcile.stored_cluster import StoredCluster
from tests.ui import rows
from watcher.models import Cluster, Item, Tombstone
from watcher.store import identity


@pytest.fixture
def stuck(watched, cluster):
    cluster.operator(replicas=0)
    bucket = cluster.bucket()
    watched.settle()
    Cluster.objects.update(uid="old")
    watched.row.refresh_from_db()
    return bucket


def replace(watched):
    identity.record(watched.row.pk, "new")
    watched.row.refresh_from_db()
    watched.fake.live.clear()
    watched.row.synced, watched._stored, watched._hidden = True, {}, None


def test_what_was_open_is_closed_as_replaced_and_nothing_counts_as_deleted_or_forced(watched, stuck):
    replace(watched)
    watched.settle()

    finding, incident = Finding.objects.get(), Incident.objects.get()
    assert (finding.state, finding.replaced, finding.was_forced) == ("resolved", True, False)
    assert (incident.state, incident.replaced, incident.count) == ("resolved", True, 1)
    assert finding.cause == incident.code == "controller-down"
    assert not Tombstone.objects.exists()


def test_the_same_problem_in_the_new_cluster_is_a_new_incident(watched, cluster, stuck):
    replace(watched)
    cluster.operator(replicas=0)
    cluster.bucket("other")
    watched.settle()

    assert list(Incident.objects.order_by("pk").values_list("state", "replaced", "count")) == [
        ("resolved", True, 1),
        ("stuck", False, 1),
    ]


def test_a_finding_opens_again_if_the_old_cluster_returns(watched, cluster, stuck):
    before = dict(cluster.live)
    replace(watched)
    cluster.live.update(before)
    watched.settle()

    assert Finding.objects.values_list("state", "replaced").get() == ("stuck", False)


def test_the_old_clusters_deletions_stay_in_history_but_are_no_evidence(watched, cluster, stuck):
    cluster.remove(stuck)
    watched.settle()
    assert StoredCluster(watched.row).deleted(uid=stuck.uid)

    replace(watched)

    assert Tombstone.objects.filter(uid=stuck.uid).exists()
    assert not StoredCluster(watched.row).deleted(uid=stuck.uid)
    assert not Finding.objects.get().replaced


def test_a_reconcile_that_was_running_saves_nothing(watched, stuck):
    running = reconciler.Reconciler(Pass.objects.get())
    replace(watched)

    with pytest.raises(lease.LeaseLost):
        running.run()


@pytest.mark.parametrize("uid", ["old", ""], ids=["the same", "unreadable"])
def test_only_another_uid_is_a_replacement(watched, stuck, uid):
    assert identity.record(watched.row.pk, uid) == "old"
    assert (Cluster.objects.get().replaced, Finding.objects.get().state) == (None, "stuck")


@pytest.mark.parametrize(("uid", "replaced"), [("listed", False), ("new", True)])
def test_an_inventory_from_before_the_upgrade_identifies_its_cluster(db, uid, replaced):
    row = rows.cluster()
    rows.item(row, rows.ObjectRef("v1", "Namespace", None, "kube-system", "listed"))

    identity.record(row.pk, uid)

    assert (bool(Cluster.objects.get().replaced), Item.objects.exists()) == (replaced, not replaced)


def test_another_cluster_is_left_alone(watched, stuck):
    other = rows.incident_of(rows.cluster("other"), "a")
    replace(watched)

    assert Incident.objects.get(pk=other.pk).state == "stuck"
    assert other.findings.open().exists()


def test_the_pages_the_api_and_the_audit_log_say_replaced(watched, stuck, django_capture_on_commit_callbacks):
    with django_capture_on_commit_callbacks(execute=True):
        replace(watched)
    admin = User.objects.create(username="root", role="admin")
    client = Client(headers={"Authorization": f"Bearer {tokens.create(admin)}"})
    client.force_login(admin, "django.contrib.auth.backends.ModelBackend")
    finding, incident = Finding.objects.get().pk, Incident.objects.get().pk

    for path in ("/", f"/clusters/{watched.row.pk}", f"/findings/{finding}", f"/incidents/{incident}"):
        page = client.get(path).content.decode()
        assert "was replaced" in page, path
        assert "Resolved" not in page, path
    assert client.get(f"/api/v1/findings/{finding}").json()["replaced"]
    assert client.get(f"/api/v1/incidents/{incident}").json()["replaced"]
    assert client.get("/api/v1/clusters").json()["items"][0]["uid"] == "new"
    assert AuditEntry.objects.get(action="cluster.replaced").data["old_uid"] == "old"
