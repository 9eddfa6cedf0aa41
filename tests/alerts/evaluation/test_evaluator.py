"""The periodic evaluation of alerts: its cost, and how it recovers from a crash."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import DatabaseError, connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from dashboard.alerts.delivery.ledger import Ledger
from dashboard.alerts.evaluation import lease, lifecycle
from dashboard.alerts.evaluation.evaluator import Sweeper
from dashboard.alerts.models import Alert
from tests.alerts.world import unsent
from tests.ui import rows


def test_a_large_incident_that_keeps_growing_is_read_once_a_period_and_ends_up_complete(world, monkeypatch):
    monkeypatch.setattr("dashboard.alerts.evaluation.evaluator.LARGE", 1)
    monkeypatch.setattr("dashboard.alerts.evaluation.evaluator.PERIOD", 100)
    incident = world.fire()
    world.skip(seconds=101 - timezone.now().timestamp() % 100)
    for name in ("second", "third", "fourth"):
        world.join(incident, rows.bucket(name))
        Sweeper().sweep()
    assert "2 buckets" in Alert.objects.get().summary.lower()

    world.wait(seconds=100)

    assert "4 buckets" in Alert.objects.get().summary.lower()


def test_a_crash_between_the_change_and_its_message_loses_neither(world, monkeypatch):
    with monkeypatch.context() as broken:
        broken.setattr(Ledger, "save", lambda *_, **__: 1 / 0)
        world.fire()
    assert Alert.objects.get().state == "waiting"

    Sweeper().sweep()

    assert world.events() == ["firing"]


def test_a_sweep_makes_two_queries_while_nothing_changes(world, django_assert_num_queries):
    with django_assert_num_queries(2):
        world.sweeper.sweep()
    world.storm(5)
    world.sweeper.sweep()

    with django_assert_num_queries(2):
        world.sweeper.sweep()


def queries_of_a_life(world, alerts):
    """Count the queries that fire, escalate, repeat and resolve some alerts."""
    incidents = [world.stick(rows.bucket(f"{alerts}-{n}"), key=f"{alerts}-{n}") for n in range(alerts)]
    with CaptureQueriesContext(connection) as firing:
        for length in ({"minutes": 1}, {"hours": 2}, {"hours": 5}):
            world.wait(**length)
            world.accept()
    for incident in incidents:
        world.cure(incident)
    with CaptureQueriesContext(connection) as ending:
        world.wait(minutes=1)
    return len(firing) + len(ending)


def test_the_number_of_queries_does_not_grow_with_the_alerts(world):
    world.configure(unsent("ops"), unsent("pager", "pagerduty") | {"flood_limit": 0})

    assert queries_of_a_life(world, 1) >= queries_of_a_life(world, 20)
    assert world.events()[4:] == [event for event in ("firing", "escalated", "reminder", "resolved") for _ in range(20)]


def test_no_sweep_runs_until_a_dead_workers_lease_expires(world):
    world.stick()
    assert lease.Lease().acquire()
    Sweeper().sweep()
    assert not Alert.objects.exists()

    world.skip(seconds=lease.LEASE.total_seconds())
    Sweeper().sweep()

    assert Alert.objects.exists()


@pytest.mark.skipif(connection.vendor != "postgresql", reason="Only PostgreSQL has several workers.")
@pytest.mark.django_db(transaction=True)
def test_a_worker_that_freezes_in_a_transaction_is_replaced_and_stores_nothing(world, monkeypatch):
    world.stick()
    frozen, resume = threading.Event(), threading.Event()

    def freeze():
        held = lease.Lease()
        assert held.acquire()
        try:
            with held.transaction():
                Alert.objects.create(cluster=world.cluster, key="late")
                frozen.set()
                resume.wait(60)
        finally:
            connection.close()

    with ThreadPoolExecutor(1) as pool:
        with monkeypatch.context() as impatient:
            impatient.setattr(lease, "FROZEN_AFTER", "1s")
            worker = pool.submit(freeze)
            assert frozen.wait(60)
        world.wait(minutes=1)
        resume.set()

    assert isinstance(worker.exception(), DatabaseError)
    assert [alert.type for alert in Alert.objects.all()] == ["incident"]


def test_a_sweep_stops_once_another_has_taken_its_lease(world, monkeypatch):
    monkeypatch.setattr(lifecycle, "BATCH", 1)
    for name in "ab":
        world.stick(rows.bucket(name), key=name)
    Sweeper().sweep()
    world.skip(minutes=1)

    def stall():
        world.skip(minutes=1)
        assert lease.Lease().acquire()

    Sweeper(queued=stall).sweep()

    assert world.events() == ["firing"]
    assert not lease.Lease().acquire()


def test_an_alert_that_cannot_be_evaluated_does_not_block_the_others(world, caplog):
    broken, _ = (world.stick(rows.bucket(name), key=name) for name in "ab")
    broken.cause_body = "{"
    broken.save()

    world.wait(minutes=1)

    assert [message.summary[:21] for message in world.told()] == ["prod: Bucket `shop/b`"]
    assert "Could not evaluate alert" in caplog.text


@pytest.mark.parametrize("swept_meanwhile", [False, True])
def test_a_cluster_that_is_stale_for_a_moment_during_a_sweep_delays_no_alert(world, monkeypatch, swept_meanwhile):
    monkeypatch.setattr(lifecycle, "BATCH", 1)
    for name in "ab":
        world.stick(rows.bucket(name), key=name)
    world.wait(seconds=0)
    world.skip(minutes=1)
    Sweeper(queued=lambda: world.set_cluster(error="refused")).sweep()
    if swept_meanwhile:
        Sweeper().sweep()
    world.set_cluster(error="")

    world.sweeper.sweep()

    assert world.events() == ["firing", "firing"]
