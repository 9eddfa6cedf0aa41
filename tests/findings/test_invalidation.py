"""After a change, the stored findings must be those that a diagnosis with no cache gives."""

import random
from datetime import timedelta

import pytest
from django.utils import timezone
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dashboard.findings.models import Finding, Pass
from dashboard.findings.reconcile import engines, writer
from dashboard.findings.reconcile.stored_cluster import StoredCluster
from limbo import kinds
from limbo.diagnosis.core import context
from limbo.diagnosis.core.dependencies import ObjectChange
from tests.diagnosis.fake import NOW, ago, owner_link
from tests.diagnosis.test_losses import claim
from tests.diagnosis.test_properties import FINALIZERS, KINDS, world
from tests.findings.conftest import Watched
from watcher.models import Cluster


@pytest.fixture(autouse=True)
def nothing_expires(monkeypatch):
    monkeypatch.setattr(engines, "LEASES_TTL", 3600)
    monkeypatch.setattr(context, "MIN_POLL", timedelta(hours=1))
    monkeypatch.setattr(context, "RETRY", timedelta(hours=1))


def assert_a_sweep_changes_nothing(watched):
    stored = {row.uid: row.diagnosis for row in Finding.objects.open()}
    Pass.objects.update(sweep_at=timezone.now())
    watched.settle()

    assert stored == {row.uid: row.diagnosis for row in Finding.objects.open()}


def in_foreground(cluster, name, **fields):
    held = {"finalizers": ("foregroundDeletion",), "deletion_timestamp": ago(hours=1)}
    return cluster.add(kinds.CONFIG_MAP, name, "shop", **held, **fields)


def test_an_owner_that_loses_its_orphan_finalizer_destroys_its_dependents_data(watched, cluster):
    owner = cluster.bucket(finalizers=("a.io/x", "orphan"))
    cluster.change(claim(cluster), owners=(owner_link(owner),), deletion_timestamp=None)
    watched.settle()

    cluster.change(owner, finalizers=("a.io/x",))
    watched.settle()

    assert any(remedy.destroys_count for remedy in Finding.objects.get(uid=owner.uid).diagnosis.remedies)


def test_a_new_owner_reference_closes_a_cycle(watched, cluster):
    first = in_foreground(cluster, "first")
    second = in_foreground(cluster, "second", owners=(owner_link(first),))
    watched.settle()

    cluster.change(first, owners=(owner_link(second),))
    watched.settle()

    assert [row.cause for row in Finding.objects.all()] == ["ownership-cycle"] * 2


def test_a_process_does_not_keep_counts_that_another_has_updated(watched, cluster, monkeypatch):
    monkeypatch.setattr(engines, "MANY", 5)
    cluster.operator(replicas=0)
    first, *_ = [cluster.bucket(f"b{n}") for n in range(10)]
    watched.settle()
    unused = engines.idle.pop(watched.row.pk)
    cluster.bucket("late")
    watched.settle()

    engines.idle[watched.row.pk] = unused
    watched.settle(first)

    assert Finding.objects.get(uid=first.uid).diagnosis.remedies[0].releases_count == 10


def test_a_change_that_is_stored_during_a_diagnosis_is_not_lost(watched, cluster, monkeypatch):
    cluster.operator()
    bucket = cluster.bucket(annotations={"example.com/paused": "true"})
    watched.settle()
    start = writer.FindingWriter.__init__

    def unpause_first(*args):
        monkeypatch.setattr(writer.FindingWriter, "__init__", start)
        cluster.change(bucket, annotations={})
        watched.store()
        start(*args)

    monkeypatch.setattr(writer.FindingWriter, "__init__", unpause_first)
    Finding.objects.update(due=ago(seconds=5))
    Pass.objects.update(due=ago(seconds=5))
    watched.settle()

    assert Finding.objects.get().cause == "controller-silent"


def test_an_event_reaches_an_owner_that_has_the_same_name(watched, cluster):
    cluster.operator()
    bucket = cluster.bucket("db", owners=(owner_link(in_foreground(cluster, "db")),))
    about = {"kind": bucket.kind, "name": "db", "uid": bucket.uid}

    for minutes, message in ((2, "first error"), (1, "second error")):
        event = {"type": "Warning", "reason": "Failed", "lastTimestamp": ago(minutes=minutes).isoformat()}
        cluster.add(kinds.EVENT, f"e{minutes}", "shop", top=event | {"message": message, "involvedObject": about})
        watched.settle(ObjectChange(bucket.uid, "shop", "db"))

    assert ["second error" in row.body for row in Finding.objects.all()] == [True, True]


def change_something(cluster, dice):
    records = list(cluster.live.values())
    plain = [record for record in records if record.group_kind in KINDS]
    match dice.randrange(4) if plain else 0:
        case 0:
            cluster.remove(dice.choice(records), NOW)
        case 1:
            cluster.delete(record := dice.choice(records), record.deletion_timestamp or ago(hours=1))
        case 2:
            finalizers = dict.fromkeys(dice.choices(FINALIZERS, k=dice.randrange(3)))
            cluster.change(dice.choice(plain), finalizers=tuple(finalizers))
        case _:
            owners = dict.fromkeys(map(owner_link, dice.choices(plain, k=dice.randrange(3))))
            cluster.change(dice.choice(plain), owners=tuple(owners))


@settings(derandomize=True, max_examples=25, deadline=None, suppress_health_check=list(HealthCheck))
@given(seed=st.integers(0, 10_000), changes=st.integers(1, 4))
def test_after_any_changes_the_stored_findings_are_those_of_a_new_diagnosis(watched, monkeypatch, seed, changes):
    Cluster.objects.all().delete()
    engines.idle.clear()
    watched, dice = Watched(cluster := world(seed)), random.Random(seed)
    monkeypatch.setattr(StoredCluster, "upstream", cluster)
    watched.settle()
    for _ in range(changes):
        change_something(cluster, dice)
        watched.settle()

    assert_a_sweep_changes_nothing(watched)
