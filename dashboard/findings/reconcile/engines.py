"""Keeps each cluster's engine, with its cached reads and results, from one reconcile to the next."""

from __future__ import annotations

import time
from collections.abc import Iterable
from datetime import datetime

from dashboard import runtime
from dashboard.findings.reconcile.changes import Changes
from dashboard.findings.reconcile.stored_cluster import StoredCluster
from limbo import kinds
from limbo.diagnosis.core.dependencies import OTHER_DELETIONS
from limbo.diagnosis.engine import Engine
from watcher.models import Cluster

LEASES_TTL = 2.0  # seconds to cache Kubernetes Leases, which are not watched
ENGINE_TTL = 60.0  # seconds to keep an unused engine
# With more Terminating objects than this, it is too slow to summarise them all again after each change.
MANY = 250


class CachedEngine:
    """This process's engine for a cluster, and the stamps that its cache is valid for."""

    def __init__(self, row: Cluster, stored: StoredCluster) -> None:
        self.engine, self.stamps, self._replaced = Engine(stored, runtime.config()), row.stamps, row.replaced
        self.used = self._leases_read = time.monotonic()
        self.effects_postponed: datetime | None = None
        self.fence = 0  # of the last reconcile that used it

    def fits(self, row: Cluster) -> bool:
        return self._replaced == row.replaced and self.engine.context.config is runtime.config()

    def advance(self, row: Cluster, stored: StoredCluster, changes: Changes) -> None:
        """Outdate the results that depend on the changes since `stamps`."""
        self.stamps, self.used = row.stamps, time.monotonic()
        keys = set(changes.keys)
        if self.used - self._leases_read > LEASES_TTL:
            keys.add(str(kinds.LEASE))
            self._leases_read = self.used
        if changes and not stored.has_more_deletions_than(MANY):
            keys.add(OTHER_DELETIONS)
        self.engine.context.advance(stored, keys)

    def forget(self, keys: Iterable[str]) -> None:
        self.engine.context.advance(self.engine.context.cluster, set(keys))


idle: dict[int, CachedEngine] = {}  # by cluster id; a reconcile takes its engine out, so that no two threads share it


def evict_unused() -> None:
    for cluster_id, cached in list(idle.items()):
        if time.monotonic() - cached.used > ENGINE_TTL:
            idle.pop(cluster_id, None)
