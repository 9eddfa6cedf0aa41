"""One cluster's queue from the event loop to the writer. Watch events are written before listed objects."""

from __future__ import annotations

import asyncio
import itertools
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

from limbo.diagnosis.core.dependencies import ObjectChange
from limbo.records import GroupKind
from watcher.store.messages import Change, CoverageUpdate, Entry, KindRemoved, ReadRequest, Status

BATCH = 500  # takes tens of milliseconds to write, which is the longest that a watch event waits
MAX_LISTED = 2_000
MAX_LIVE = 20_000  # about 15 MB; past this the watches pause, and the API server buffers events for a while
TOUCH_EVERY = 1.0
MAX_TOUCHED = 2_000  # objects of one kind; past this, the whole kind counts as changed

T = TypeVar("T")
Touched = dict[GroupKind, set[ObjectChange] | None]

# Starts from the time, so that stamps differ across restarts. Microseconds are small enough to be exact in JSON.
new_stamp = itertools.count(time.time_ns() // 1000).__next__


class Batch(NamedTuple):
    entries: list[Entry]
    touched: Touched
    stamp: int


class WriteQueue:
    """A fast and a slow queue. An entry in the slow one is written after everything that was sent before it.

    An update that says the data is complete (WATCHING, `synced`) must be slow. One that says it is not must be fast.
    """

    def __init__(self, cluster_id: int, fence: int, wake: Callable[[], None]) -> None:
        self.cluster_id, self.fence, self._wake = cluster_id, fence, wake
        self.written = 0  # the last stamp committed
        self.pruned = 0.0  # when its old revisions were last deleted
        self._lock = threading.Lock()
        self._fast: OrderedDict[Hashable, Entry] = OrderedDict()
        self._slow: OrderedDict[Hashable, Entry] = OrderedDict()
        self._serial = itertools.count()
        self._touched: Touched = {}
        self._touches_due = 0.0
        self._waiting = {True: asyncio.Lock(), False: asyncio.Lock()}

    def change(self, change: Change) -> None:
        with self._lock:
            # Keep one object's changes in order: move an older one that is still queued to the fast queue first.
            if older := self._slow.pop(change.uid, None):
                self._fast[next(self._serial)] = older
            if change.witnessed:
                self._fast[next(self._serial)] = change
            else:
                self._slow[change.uid] = change
        self._wake()

    def touch(self, kind: GroupKind, change: ObjectChange | None = None) -> None:
        """Record that this object, or any of its kind, changed in a field that is not stored, such as its status."""
        with self._lock:
            first, objects = not self._touched, self._touched.setdefault(kind, set())
            if change and objects is not None and len(objects) < MAX_TOUCHED:
                objects.add(change)
            else:
                self._touched[kind] = None
        if first:
            self._wake()

    def cover(self, cover: CoverageUpdate | KindRemoved, *, after_rows: bool) -> None:
        self._replace(("cover", cover.name), cover, after_rows)

    def status(self, **columns: Any) -> None:
        self._replace(("status", *columns), Status(columns), after_rows=bool(columns.get("synced")))

    async def ask(self, read: Callable[[int], T]) -> T:
        answer: Future[T] = Future()
        self._replace(next(self._serial), ReadRequest(read, answer), after_rows=True)
        return await asyncio.wrap_future(answer)

    def full(self, *, live: bool) -> bool:
        return len(self._fast) >= MAX_LIVE or (not live and len(self._slow) >= MAX_LISTED)

    async def room(self, *, live: bool) -> None:
        """Wait until the queue has room. It fills when the writer is slow or the database is down."""
        if self.full(live=live):
            async with self._waiting[live]:
                while self.full(live=live):
                    await asyncio.sleep(0.02)

    @property
    def has_backlog(self) -> bool:
        return bool(self._slow) or len(self._fast) >= BATCH

    @property
    def has_watch_events(self) -> bool:
        return bool(self._fast)

    def due_in(self) -> float:
        """Return the seconds until `take` has something to return."""
        if self._fast or self._slow:
            return 0
        return max(0, self._touches_due - time.monotonic()) if self._touched else float("inf")

    def take(self, size: int = BATCH) -> Batch | None:
        with self._lock:
            entries: list[Entry] = []
            for lane in (self._fast, self._slow):
                entries += [lane.popitem(last=False)[1] for _ in range(min(len(lane), size - len(entries)))]
            touched: Touched = {}
            if self._touched and time.monotonic() >= self._touches_due:
                touched, self._touched, self._touches_due = self._touched, touched, time.monotonic() + TOUCH_EVERY
        return Batch(entries, touched, new_stamp()) if entries or touched else None

    def _replace(self, key: Hashable, entry: Entry, after_rows: bool) -> None:
        with self._lock:
            self._fast.pop(key, None)
            self._slow.pop(key, None)
            (self._slow if after_rows else self._fast)[key] = entry
        self._wake()
