"""Writes the results of many clusters' probes in one statement.

In a fleet they are most of the batches. One transaction for each would leave the writer little time for anything else.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from django.db import connection
from django.utils import timezone

from watcher.models import STALE_AFTER, Cluster
from watcher.store import bulk
from watcher.store.messages import Status
from watcher.store.queue import Batch, WriteQueue

Heartbeat = dict[str, Any]


def of(batch: Batch) -> Heartbeat | None:
    """Return the probe's result, if the batch has nothing else."""
    match batch:
        case Batch(entries=[Status(columns=columns)]) if columns.keys() == {"heard", "clock_offset"}:
            return None if batch.touched else columns
    return None


def write(heartbeats: Mapping[WriteQueue, Heartbeat]) -> bool:
    """Return False if any needs `ingest`: its lease or a commit was lost, or its cluster may have been stale."""

    def by_id(result: str) -> str:
        return f"CASE id {f'WHEN %s THEN {result} ' * len(heartbeats)}END"

    values: list[Any] = []
    for write_queue, heartbeat in heartbeats.items():
        values += write_queue.cluster_id, connection.ops.adapt_datetimefield_value(heartbeat["heard"])
    for write_queue, heartbeat in heartbeats.items():
        values += write_queue.cluster_id, heartbeat["clock_offset"]
    for write_queue in heartbeats:
        values += write_queue.cluster_id, write_queue.fence, f"%{write_queue.written or ''}%"
    with connection.cursor() as cursor:
        cursor.execute(
            f"UPDATE {Cluster._meta.db_table} SET heard = {by_id('%s')}, clock_offset = {by_id('%s')}"
            f" WHERE {by_id('fence = %s AND CAST(stamps AS text) LIKE %s')} AND heard > %s",
            [*values, bulk.time_text(timezone.now() - STALE_AFTER / 2)],
        )
        return bool(cursor.rowcount == len(heartbeats))
