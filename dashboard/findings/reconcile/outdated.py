"""The findings that a reconcile has found to be outdated, but has not diagnosed again yet."""

from __future__ import annotations

from dataclasses import dataclass, field, fields

from dashboard.findings.reconcile import dependents
from dashboard.findings.reconcile.changes import Changes
from limbo.diagnosis.core.context import CACHED_BY_SERVER
from limbo.diagnosis.core.dependencies import kind_of, waiting_keys
from watcher.models import LONG, Cluster, column


@dataclass
class Outdated:
    uids: set[str] = field(default_factory=set)
    sets: set[str] = field(default_factory=set)  # the digests of sets of dependencies
    # A change to a kind in CACHED_BY_SERVER is processed twice. Its keys move from the first field to the second.
    cached: set[str] = field(default_factory=set)
    again: set[str] = field(default_factory=set)
    awaited: set[str] = field(default_factory=set)  # incidents and UIDs for which the waiting deletions have changed

    @classmethod
    def decode(cls, entries: list[str]) -> Outdated:
        found = cls()
        for name, _, value in (entry.partition(":") for entry in entries):
            vars(found).get(name, set()).add(value)
        return found

    def encode(self) -> list[str]:
        return [column(f"{part.name}:{value}", LONG) for part in fields(self) for value in getattr(self, part.name)]

    @property
    def has_findings(self) -> bool:
        return bool(self.uids or self.sets or self.again)

    def add(self, cluster_id: int, changes: Changes) -> None:
        self.uids.update(changes.with_own_changes())
        if digests := dependents.sets_with(cluster_id, changes.keys):
            self.sets.update(map(str, digests))
            self.cached |= {key for key in changes.keys if kind_of(key) in CACHED_BY_SERVER}

    def take_findings(self, cluster_id: int) -> list[str]:
        """Return the UIDs of the findings whose dependencies have changed, and forget them."""
        digests = {*map(int, self.sets), *dependents.sets_with(cluster_id, self.again)}
        found = dict.fromkeys((*sorted(self.uids), *dependents.with_sets(cluster_id, digests)))
        self.uids, self.sets, self.cached, self.again = set(), set(), set(), self.cached
        return list(found)

    def take_awaiting(self, cluster: Cluster) -> list[str]:
        """Return the UIDs of the findings whose remedies mention the deletions that have changed, and forget them."""
        awaited, self.awaited = self.awaited, set()
        digests = dependents.sets_with(cluster.pk, waiting_keys(awaited))
        return list(
            dict.fromkeys((*dependents.open_findings(cluster, awaited), *dependents.with_sets(cluster.pk, digests)))
        )
