"""Keeps computed results until something that they depend on changes, and within a bounded amount of memory."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from datetime import datetime
from itertools import repeat
from typing import Any

from limbo import kinds
from limbo.diagnosis.core.dependencies import Dependencies, widened

# A finding adds about five entries of its own. One is its full object, of 10 kB or more.
MOST_ENTRIES = 2_000
_LEASES = str(kinds.LEASE)


class Entry:
    """A result, and its Dependencies as tuples, which take a tenth of the memory of sets."""

    __slots__ = ("checked", "reads", "requeue_at", "unchecked", "unreadable", "value")

    def __init__(self, value: Any, dependencies: Dependencies, revision: int) -> None:
        self.value, self.checked, self.requeue_at = value, revision, dependencies.requeue_at
        self.reads = tuple(widened(dependencies.reads))
        self.unreadable, self.unchecked = tuple(dependencies.unreadable), tuple(dependencies.unchecked)

    def add_to(self, dependencies: Dependencies) -> None:
        dependencies.reads.update(self.reads)
        if self.unreadable or self.unchecked:
            dependencies.unreadable.update(self.unreadable)
            dependencies.unchecked.update(self.unchecked)
        if self.requeue_at:
            dependencies.requeue(self.requeue_at)


class Cache:
    """An entry is checked against the changes when it is next used, so a change costs the same in any size of cache."""

    def __init__(self, now: datetime) -> None:
        self.revision, self._now = 0, now
        self._changed_in: dict[str, int] = {}  # the last revision in which each key changed
        self._recent: dict[Hashable, Entry] = {}
        self._older: dict[Hashable, Entry] = {}
        self._pinned: dict[Hashable, Entry] = {}

    def advance(self, now: datetime, changed: Iterable[str]) -> None:
        self.revision, self._now = self.revision + 1, now
        self._changed_in.update(zip(changed, repeat(self.revision)))

    def changed_since(self, revision: int, keys: Iterable[str]) -> bool:
        return max(map(self._changed_in.get, keys, repeat(0)), default=0) > revision

    def get(self, key: Hashable) -> Entry | None:
        if (entry := (place := self._recent).get(key) or (place := self._pinned).get(key)) is None:
            if (entry := self._older.pop(key, None)) is None:
                return None
            (place := self._recent)[key] = entry
        if entry.checked != self.revision:
            reads = filter(_LEASES.__ne__, entry.reads) if place is self._pinned else entry.reads
            if (entry.requeue_at and entry.requeue_at <= self._now) or self.changed_since(entry.checked, reads):
                del place[key]
                return None
            entry.checked = self.revision
        return entry

    def pin(self, key: Hashable) -> None:
        """Keep the entry that was just used until it is outdated, however many others there are.

        Leases are not watched, so they count as changed every few seconds. A pinned entry ignores that, as a stored
        finding does. It must therefore hold conclusions only, and no Lease.
        """
        if entry := self._recent.pop(key, None):
            self._pinned[key] = entry

    def put(self, key: Hashable, value: object, dependencies: Dependencies) -> Entry:
        entry = self._recent[key] = Entry(value, dependencies, self.revision)
        return entry

    def trim(self) -> None:
        """Drop the entries that have not been used lately, if there are too many."""
        if len(self._recent) > MOST_ENTRIES:
            self._older, self._recent = self._recent, {}
