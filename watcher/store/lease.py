"""Leases each cluster to one watcher at a time, and divides the clusters among the running watchers."""

from __future__ import annotations

import math
import os
import secrets
import socket
import time
from collections import Counter
from collections.abc import Collection
from datetime import timedelta

from django.db import connection, transaction
from django.db.models import F, Q, QuerySet
from django.db.models.functions import Now

from watcher.models import Cluster, Watcher
from watcher.signals import cluster_changed

RENEW_EVERY = 2.0
LEASE_DURATION = timedelta(seconds=15)  # by the database's clock, so that the watchers' clocks need not agree

_LOCAL_HOLDERS: set[str] = set()  # the holders in this process


class Lost(Exception):
    """This watcher may no longer write the cluster."""


def fenced(cluster_id: int, fence: int) -> Cluster:
    """Lock the cluster's row until the transaction ends, so that the lease cannot move during a write."""
    _bound_transaction()
    cluster = _locked().filter(pk=cluster_id, fence=fence).first()
    if cluster is None:
        raise Lost
    return cluster


class Leases:
    """One watcher's leases. Each new holder gets a higher fencing token, which blocks the last holder's writes."""

    def __init__(self, wanted: Collection[str]) -> None:
        self.holder = f"{socket.gethostname()[:150]}:{os.getpid()}:{secrets.token_hex(4)}"
        self._wanted = sorted(wanted)
        self._joined = False
        self._no_takeover_until = 0.0
        self._alone = False
        self.renew_in = RENEW_EVERY  # seconds from the last renewal to the next
        _LOCAL_HOLDERS.add(self.holder)

    def want(self, names: Collection[str]) -> None:
        """Change the clusters to watch, from the next renewal on."""
        self._wanted = sorted(names)

    def renew(self) -> dict[str, tuple[int, int]]:
        """Renew and rebalance the leases. Return the id and fencing token of each cluster that this watcher holds."""
        with transaction.atomic():
            _bound_transaction()
            if not self._joined:
                self._join()
            present = {"wants": self._wanted, "expires": Now() + LEASE_DURATION}
            if not Watcher.objects.filter(holder=self.holder).update(**present):
                Watcher.objects.create(holder=self.holder, **present)
            mine = Cluster.objects.filter(holder=self.holder)
            changed = _release(mine.exclude(name__in=self._wanted))
            mine.update(lease_expires=Now() + LEASE_DURATION)
            changed += self._share() if time.monotonic() >= self._no_takeover_until else []
            held = {name: (pk, fence) for name, pk, fence in mine.values_list("name", "pk", "fence")}
        self._joined = True
        # A watcher that has no peer and holds all its clusters has no lease to wait for, or to hand over.
        self.renew_in = RENEW_EVERY * (3 if self._alone and held.keys() == set(self._wanted) else 1)
        _announce(changed)
        return held

    def interrupted(self) -> None:
        """Call after a database outage. No watcher could renew during it, so wait before taking an expired lease."""
        if self._joined:
            self._no_takeover_until = time.monotonic() + 3 * RENEW_EVERY

    def give_up(self, cluster_id: int) -> None:
        """Release one lease. Its next holder, which may be this watcher, starts from the stored inventory."""
        _announce(_release(Cluster.objects.filter(pk=cluster_id, holder=self.holder)))

    def release(self) -> None:
        _LOCAL_HOLDERS.discard(self.holder)
        with transaction.atomic():
            released = _release(Cluster.objects.filter(holder=self.holder))
            Watcher.objects.filter(holder=self.holder).delete()
        _announce(released)

    def _join(self) -> None:
        Watcher.objects.filter(expires__lt=Now() - LEASE_DURATION).delete()
        # Checked only at startup, so that a wrong guess causes one handover and not an endless series.
        dead = [holder for holder in Watcher.objects.values_list("holder", flat=True) if _exited_on_this_host(holder)]
        Watcher.objects.filter(holder__in=dead).delete()
        _release(Cluster.objects.filter(holder__in=dead))

    def _share(self) -> list[int]:
        others = dict(
            Watcher.objects.filter(expires__gt=Now()).exclude(holder=self.holder).values_list("holder", "wants")
        )
        self._alone = not others
        taken = dict(Cluster.objects.filter(lease_expires__gt=Now()).values_list("name", "holder"))
        load, changed = Counter(taken.values()), []
        free = _locked(skip=True).filter(Q(lease_expires=None) | Q(lease_expires__lte=Now()))
        for name in self._wanted:
            peers = [holder for holder, wants in others.items() if name in wants]
            idlest = min(peers, key=load.__getitem__, default="")
            share, mine = math.ceil(len(self._wanted) / (1 + len(peers))), load[self.holder]
            if name not in taken and (not idlest or mine < share or mine <= load[idlest]):
                Cluster.objects.get_or_create(name=name)
                changed += self._claim(free.filter(name=name))
                load[self.holder] += 1
            elif taken.get(name) == self.holder and idlest and mine > max(share, load[idlest] + 1):
                changed += _release(Cluster.objects.filter(name=name, holder=self.holder))
                load.update({self.holder: -1, idlest: 1})
        wanted = set(self._wanted).union(*others.values())
        return changed + _release(free.filter(active=True).exclude(name__in=wanted), active=False)

    def _claim(self, clusters: QuerySet[Cluster]) -> list[int]:
        return _hand_over(clusters, holder=self.holder, lease_expires=Now() + LEASE_DURATION, active=True, stamps={})


def _release(clusters: QuerySet[Cluster], **more: object) -> list[int]:
    return _hand_over(clusters, holder="", lease_expires=None, **more)


def _hand_over(clusters: QuerySet[Cluster], **columns: object) -> list[int]:
    if ids := list(clusters.values_list("pk", flat=True)):
        clusters.filter(pk__in=ids).update(fence=F("fence") + 1, synced=False, **columns)
    return ids


def _locked(*, skip: bool = False) -> QuerySet[Cluster]:
    """Lock FOR NO KEY UPDATE, so that rows that refer to the cluster can still be inserted."""
    return Cluster.objects.select_for_update(no_key=True, skip_locked=skip)


def _bound_transaction() -> None:
    """Set a timeout, so that a frozen watcher cannot keep its clusters' rows locked after its lease ends."""
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute(f"SET LOCAL idle_in_transaction_session_timeout = '{LEASE_DURATION.seconds}s'")


def _announce(cluster_ids: list[int]) -> None:
    for cluster_id in cluster_ids:
        cluster_changed.send_robust(Cluster, cluster_id=cluster_id)


def _exited_on_this_host(holder: str) -> bool:
    """Return True if the holder was a process on this host that has exited. Its lease can be taken immediately."""
    host, pid, _ = holder.rsplit(":", 2)
    if host != socket.gethostname()[:150] or os.name != "posix":
        return False
    if int(pid) == os.getpid():  # in a container, every start has the same PID
        return holder not in _LOCAL_HOLDERS
    try:
        os.kill(int(pid), 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
