"""Keeps a hash of each object of one kind in memory, so that only changed objects are written."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from datetime import datetime

from limbo.diagnosis.core.dependencies import ObjectChange
from limbo.records import GroupKind, ObjectRecord
from watcher.store.messages import Change, digest, encode
from watcher.store.queue import WriteQueue
from watcher.watch.packed_digests import PackedDigests


class DigestStore:
    def __init__(
        self, kind: GroupKind, digests: dict[str, int], write_queue: WriteQueue, now: Callable[[], datetime]
    ) -> None:
        self._kind, self._write_queue, self._now = kind, write_queue, now
        self._digests = PackedDigests(digests)
        self._unlisted: set[str] = set()

    def __len__(self) -> int:
        return len(self._digests)

    def saw(self, record: ObjectRecord, *, gone: bool = False) -> None:
        """Handle an event from a watch."""
        if gone:
            self._digests.pop(record.uid, None)
        if gone or self._differs(record):
            self._write_queue.change(Change(self._kind, record.uid, record, self._now(), witnessed=True, gone=gone))
        else:
            self._write_queue.touch(self._kind, ObjectChange.of_status(record))

    def begin_list(self) -> None:
        self._unlisted = set(self._digests)

    def listed(self, records: Iterable[ObjectRecord]) -> None:
        now = self._now()
        for record in records:
            self._unlisted.discard(record.uid)
            if self._differs(record):
                self._write_queue.change(Change(self._kind, record.uid, record, now, witnessed=False))

    @property
    def unlisted(self) -> bool:
        """Return True if the list so far lacks a stored object."""
        return bool(self._unlisted)

    def end_list(self) -> None:
        """Mark the objects that the list did not have as deleted. Call this only after a complete list."""
        now = self._now()
        for uid in self._unlisted:
            del self._digests[uid]
            self._write_queue.change(Change(self._kind, uid, None, now, witnessed=False, gone=True))
        self._unlisted = set()
        self._write_queue.touch(self._kind)

    def _differs(self, record: ObjectRecord) -> bool:
        new = digest(encode(record))
        if self._digests.get(record.uid) == new:
            return False
        self._digests[record.uid] = new
        return True
