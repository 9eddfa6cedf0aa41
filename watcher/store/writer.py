"""The watcher's only database thread. It renews the leases, and writes each cluster's queue in turn."""

from __future__ import annotations

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Collection

from django.db import InterfaceError, InternalError, OperationalError, ProgrammingError, connection

from watcher.store import heartbeats, lease
from watcher.store.ingest import ingest
from watcher.store.messages import Change, ReadRequest
from watcher.store.queue import Batch, WriteQueue, new_stamp

log = logging.getLogger(__name__)

PAUSE = 0.01  # between rounds, so that a burst forms batches and SQLite's other writers get a turn
# Each commit triggers a diagnosis. While changes keep coming, the pause doubles up to this limit.
MAX_PAUSE = 0.16
RETRY = 1.0
FLUSH_TIMEOUT = 1.0  # seconds that a clean stop may spend on writing what is still queued

# These mean that the database is down, full, read-only or not yet migrated. The batch itself is valid.
_OUTAGE = (OperationalError, InterfaceError, InternalError, ProgrammingError)


class Writer(threading.Thread):
    """`write_queues` has one queue for each lease. The dict is replaced, never modified, before `on_leases` runs."""

    def __init__(self, clusters: Collection[str], on_leases: Callable[[], None]) -> None:
        super().__init__(name="watcher-writer", daemon=True)
        self.write_queues: dict[str, WriteQueue] = {}
        self._leases, self._on_leases = lease.Leases(clusters), on_leases
        self._wanted = self._renewed_for = tuple(clusters)
        self._unwritten: dict[WriteQueue, list[Batch]] = {}
        self._work, self._stopping = threading.Event(), threading.Event()
        self._renew_at, self._pause = 0.0, PAUSE

    def want(self, clusters: Collection[str]) -> None:
        """Change the clusters to watch. Any thread may call this."""
        self._wanted = tuple(clusters)
        if self._wanted != self._renewed_for:
            self._wake()

    def stop(self) -> None:
        self._stopping.set()
        self._work.set()

    def run(self) -> None:
        failing = False
        while not self._stopping.is_set():
            try:
                self._round()
            except Exception as error:
                if not failing:
                    said = str(error).strip().partition("\n")[0]
                    unexpected = not isinstance(error, _OUTAGE)
                    log.error("The watcher cannot write to the database, and waits: %s", said, exc_info=unexpected)
                failing, self._renew_at = True, 0
                self._leases.interrupted()
                self._disconnect()
                self._stopping.wait(RETRY)
            else:
                if failing:
                    log.info("The watcher writes to the database again.")
                failing = False
                self._idle()
        self._shut_down()

    def _round(self) -> None:
        self._work.clear()
        if time.monotonic() >= self._renew_at or self._wanted != self._renewed_for:
            self._renewed_for = self._wanted
            self._leases.want(self._renewed_for)
            self._hold(self._leases.renew())
            self._renew_at = time.monotonic() + self._leases.renew_in
        self._write()

    def _idle(self) -> None:
        behind = any(write_queue.has_backlog for write_queue in self.write_queues.values())
        time.sleep(PAUSE if behind else self._pause)
        busy = any(write_queue.has_watch_events for write_queue in self.write_queues.values())
        self._pause = min(2 * self._pause, MAX_PAUSE) if busy else PAUSE
        self._work.wait(min([self._renew_at - time.monotonic(), *(b.due_in() for b in self.write_queues.values())]))

    def _wake(self) -> None:
        if not self._work.is_set():
            self._work.set()

    def _hold(self, held: dict[str, tuple[int, int]]) -> None:
        kept = {name: b for name, b in self.write_queues.items() if held.get(name) == (b.cluster_id, b.fence)}
        write_queues = {name: kept.get(name) or WriteQueue(*held[name], self._wake) for name in held}
        if write_queues != self.write_queues:
            self.write_queues = write_queues
            self._unwritten = {
                write_queue: self._unwritten.get(write_queue, []) for write_queue in write_queues.values()
            }
            self._on_leases()

    def _write(self) -> None:
        for write_queue, batches in self._unwritten.items():
            if not batches and (batch := write_queue.take()):
                batches.append(batch)
        self._write_heartbeats()
        for write_queue, batches in self._unwritten.items():
            while batches:
                try:
                    ingest(write_queue, batches[0])
                except lease.Lost:
                    self._leases.give_up(write_queue.cluster_id)
                    self._renew_at = 0
                    break
                except _OUTAGE:
                    raise
                except Exception as error:
                    batches[:1] = _split(batches[0], error)
                else:
                    del batches[0]

    def _write_heartbeats(self) -> None:
        first = {write_queue: batches[0] for write_queue, batches in self._unwritten.items() if batches}
        found = {write_queue: heartbeat for write_queue, batch in first.items() if (heartbeat := heartbeats.of(batch))}
        if found and heartbeats.write(found):
            for write_queue in found:
                del self._unwritten[write_queue][0]

    def _shut_down(self) -> None:
        deadline = time.monotonic() + FLUSH_TIMEOUT
        try:
            self._write()
            while time.monotonic() < deadline and any(not b.due_in() for b in self.write_queues.values()):
                self._write()
            self._leases.release()
        except _OUTAGE:
            log.warning("The watcher stops without the database; its leases will run out by themselves.")
        finally:
            self._disconnect()

    def _disconnect(self) -> None:
        with contextlib.suppress(*_OUTAGE):
            connection.close()


def _split(batch: Batch, error: Exception) -> list[Batch]:
    """Halve a batch that cannot be stored, so that one bad entry never blocks a whole cluster."""
    if (half := len(batch.entries) // 2) > 0:
        first = Batch(batch.entries[:half], {}, new_stamp())
        return [first, batch._replace(entries=batch.entries[half:])]
    for entry in batch.entries:
        if isinstance(entry, ReadRequest) and entry.answer.set_running_or_notify_cancel():
            entry.answer.set_exception(error)
        what = f"{entry.kind} {entry.uid}" if isinstance(entry, Change) else type(entry).__name__
        log.error("The watcher cannot store %r, and skips it.", what, exc_info=error)
    return [batch._replace(entries=[])] if batch.entries and batch.touched else []
