"""Writes one batch in one transaction, unless the lease has passed to another watcher."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

from django.db import transaction

from limbo import kinds
from limbo.diagnosis.core.dependencies import ObjectChange
from limbo.records import GroupKind
from watcher.models import COVERAGE, Cluster, Coverage, column
from watcher.signals import cluster_changed
from watcher.store import coverage, inventory, lease, revisions
from watcher.store.messages import Change, CoverageUpdate, Entry, KindRemoved, ReadRequest, Status
from watcher.store.queue import Batch, WriteQueue

# A kind whose stamp must change, and which of its objects changed. None means that any may have.
Changed = tuple[GroupKind, list[ObjectChange] | None]


def ingest(write_queue: WriteQueue, batch: Batch) -> None:
    """Write the batch, or raise `lease.Lost`. It is safe to repeat a batch whose commit was not confirmed."""
    cluster_id = write_queue.cluster_id
    columns = {k: v for entry in batch.entries if isinstance(entry, Status) for k, v in entry.columns.items()}
    answers: list[tuple[ReadRequest, Any]] = []
    with transaction.atomic():
        cluster = lease.fenced(cluster_id, write_queue.fence)
        before, repeated = _freshness(cluster), batch.stamp in cluster.stamps.values()
        if not repeated and write_queue.written and write_queue.written not in cluster.stamps.values():
            raise lease.Lost  # the database has lost commits, as in a failover, so the digests in memory are wrong
        changed: revisions.Changes = {}
        revisions.merge(changed, batch.touched.items())
        for shape, run in itertools.groupby(_in_long_runs(batch.entries), type):
            entries: list[Any] = list(run)
            if shape is ReadRequest:
                answers += [(question, question.read(cluster_id)) for question in entries]
            elif shape is not Status and not repeated:
                revisions.merge(changed, _WRITERS[shape](cluster_id, entries))
        if changed:
            _record_revisions(write_queue, cluster, batch.stamp, {} if repeated else changed)
            columns["stamps"] = cluster.stamps | {column(kind, 507): batch.stamp for kind in changed}
        for name, value in columns.items():
            setattr(cluster, name, value)
        cluster.save(update_fields=columns)
    for question, answer in answers:
        if question.answer.set_running_or_notify_cancel():
            question.answer.set_result(answer)
    if changed or repeated:
        write_queue.written = batch.stamp
    if changed or repeated or _freshness(cluster) != before:
        cluster_changed.send_robust(Cluster, cluster_id=cluster_id)


def _in_long_runs(entries: list[Entry]) -> Iterator[Entry]:
    """Move each update to WATCHING behind the changes that follow it, so that small kinds share their statements."""
    postponed: list[Entry] = []
    for entry in entries:
        if isinstance(entry, CoverageUpdate) and entry.state == Coverage.State.WATCHING:
            postponed.append(entry)
            continue
        if not isinstance(entry, Change):
            yield from postponed
            postponed.clear()
        yield entry
    yield from postponed


def _record_revisions(write_queue: WriteQueue, cluster: Cluster, stamp: int, changed: revisions.Changes) -> None:
    revisions.record(cluster.pk, cluster.stamps, stamp, changed)
    if time.monotonic() - write_queue.pruned > revisions.KEPT_FOR.total_seconds() / 4:
        revisions.prune(cluster.pk)
        write_queue.pruned = time.monotonic()


def _apply(cluster_id: int, changes: list[Change]) -> Iterator[Changed]:
    before = inventory.apply(cluster_id, changes)
    for change in changes:
        old = state.record if (state := before.get(column(change.uid))) and not state.ended else None
        # A list cannot tell which statuses have changed, so its whole kind counts as changed.
        if change.witnessed and change.record:
            pair = (old or change.record, None) if change.gone else (old, change.record)
            yield change.kind, [ObjectChange.between(*pair)]
        else:
            yield change.kind, None
    if ended := {c.record.name: c.at for c in changes if c.gone and c.record and c.kind == kinds.CRD}:
        yield from _retire(cluster_id, coverage.unserved(cluster_id, list(ended), max(ended.values())))


def _cover(cluster_id: int, covers: list[CoverageUpdate]) -> Iterator[Changed]:
    coverage.record(cluster_id, covers)
    for cover in covers:
        yield from ((cover.kind, None), (COVERAGE, None))


def _retire(cluster_id: int, retirements: list[KindRemoved]) -> Iterator[Changed]:
    for retired in retirements:
        coverage.retire(cluster_id, retired)
        yield from ((retired.kind, None), (COVERAGE, None))


_WRITERS: dict[type, Callable[[int, list[Any]], Iterator[Changed]]] = {
    Change: _apply,
    CoverageUpdate: _cover,
    KindRemoved: _retire,
}


def _freshness(cluster: Cluster) -> tuple[object, ...]:
    return cluster.synced, cluster.stale, cluster.error
