import socket
import subprocess
import sys
from collections import Counter
from datetime import timedelta

import pytest
from django.utils import timezone

from watcher.models import Cluster, Watcher
from watcher.store import lease
from watcher.store.lease import Leases

pytestmark = pytest.mark.django_db


def expire(leases):
    past = timezone.now() - timedelta(seconds=1)
    Cluster.objects.filter(holder=leases.holder).update(lease_expires=past)
    Watcher.objects.filter(holder=leases.holder).update(expires=past)


def settle(*watchers):
    for _ in range(3):
        held = [each.renew() for each in watchers]
    return held


def test_a_cluster_has_one_watcher_and_stays_with_it():
    first, second = Leases(["prod"]), Leases(["prod"])
    held = first.renew()

    assert list(held) == ["prod"]
    assert settle(first, second) == [held, {}]


@pytest.mark.parametrize(("clusters", "watchers"), [(2, 2), (5, 2), (6, 3), (2, 3)])
def test_watchers_that_join_get_their_share_and_then_nothing_moves(clusters, watchers):
    names = [f"c{n}" for n in range(clusters)]
    everyone = [Leases(names) for _ in range(watchers)]
    assert len(everyone[0].renew()) == clusters

    held = settle(*everyone)

    assert Counter(name for each in held for name in each) == Counter(names)
    assert max(map(len, held)) - min(map(len, held)) <= 1
    assert settle(*everyone) == held


def test_a_watcher_renews_less_often_only_while_it_is_alone_and_holds_everything():
    first, second = Leases(["prod"]), Leases(["prod"])
    first.renew()
    assert lease.RENEW_EVERY < first.renew_in < lease.LEASE_DURATION.seconds / 2

    settle(first, second)
    assert first.renew_in == second.renew_in == lease.RENEW_EVERY

    Watcher.objects.filter(holder=first.holder).delete()
    assert (second.renew(), second.renew_in) == ({}, lease.RENEW_EVERY)


def test_watchers_with_different_clusters_leave_each_other_alone():
    held = settle(Leases(["a", "b", "c"]), Leases(["d"]))

    assert [sorted(each) for each in held] == [["a", "b", "c"], ["d"]]
    assert not Cluster.objects.filter(active=False).exists()


@pytest.mark.parametrize("end", [expire, Leases.release])
def test_another_takes_over_unsynced_and_the_first_is_fenced_off(end):
    first, second = Leases(["prod"]), Leases(["prod"])
    old = settle(first, second)[0]["prod"]
    Cluster.objects.update(synced=True)

    end(first)

    assert not lease.fenced(*second.renew()["prod"]).synced
    with pytest.raises(lease.Lost):
        lease.fenced(*old)


def test_after_an_outage_of_the_database_everyone_keeps_what_they_had(monkeypatch):
    monkeypatch.setattr(lease, "RENEW_EVERY", 3600)
    first, second = Leases(["a", "b"]), Leases(["a", "b"])
    held = settle(first, second)
    for each in (first, second):
        expire(each)
        each.interrupted()

    assert settle(first, second) == held


@pytest.mark.parametrize(("host", "taken"), [(socket.gethostname(), True), ("elsewhere", False)])
def test_a_restart_does_not_wait_out_the_lease_of_a_process_that_died_on_this_host(host, taken):
    with subprocess.Popen([sys.executable, "-c", ""]) as dead:
        killed = Leases(["prod"])
    killed.holder = f"{host}:{dead.pid}:0"
    killed.renew()

    assert bool(Leases(["prod"]).renew()) == taken


def test_a_cluster_that_nobody_is_configured_for_is_inactive_until_somebody_is():
    before = Leases(["old", "prod"])
    before.renew()
    before.release()

    Leases(["prod"]).renew()
    assert dict(Cluster.objects.values_list("name", "active")) == {"old": False, "prod": True}

    Leases(["old"]).renew()
    assert dict(Cluster.objects.values_list("name", "active")) == {"old": True, "prod": True}
