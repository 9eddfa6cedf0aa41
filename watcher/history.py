"""Reads an object's timeline from the difference between two sightings of it."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from watcher import kinds
from watcher.changes import Change
from watcher.models import Event
from watcher.records import Record, Workload


class Life(NamedTuple):
    """What is known of an object so far."""

    record: Record
    requested: datetime | None = None  # as first seen: shortening a pod's grace period can move the record's own
    held: tuple[str, ...] = ()
    ended: datetime | None = None
    witnessed: bool = True


class Step(NamedTuple):
    type: str
    at: datetime
    finalizer: str = ""
    seconds: float | None = None
    before: int | None = None
    after: int | None = None


def advance(life: Life | None, change: Change) -> tuple[Life | None, list[Step]]:
    record = change.record or (life and life.record)
    if not record or (change.gone and life and life.ended):
        return life, []
    requested, held = None, tuple[str, ...]()
    if record.deletion:
        requested = (life and life.requested) or _requested(record, change.at)
        held = tuple(dict.fromkeys((*(life.held if life else ()), *record.finalizers)))
    at = max(change.at, requested or change.at)
    new = Life(record, requested, held, at if change.gone else None, change.witnessed)
    return new, [*(_edits(life.record, record, at) if life else ()), *_deletion(life, new, at)]


def _edits(old: Record, new: Record, at: datetime) -> Iterator[Step]:
    if not new.deletion:  # the finalizers that a DELETE itself adds are not late
        for finalizer in dict.fromkeys(new.finalizers):
            if finalizer not in old.finalizers:
                yield Step(Event.Type.ADDED, at, finalizer, max(0, (at - new.created).total_seconds()))
    if isinstance(old.detail, Workload) and isinstance(new.detail, Workload):
        before, after = old.detail.replicas, new.detail.replicas
        if before != after:
            yield Step(Event.Type.SCALED, at, before=before, after=after)


def _deletion(old: Life | None, new: Life, at: datetime) -> Iterator[Step]:
    seconds = (at - (new.requested or at)).total_seconds()
    if new.requested:
        if not (old and old.requested):
            yield Step(Event.Type.REQUESTED, new.requested)
        # When the last finalizers go, the DELETED event still lists them, and no MODIFIED event comes first.
        remaining = () if new.ended else new.record.finalizers
        for finalizer in dict.fromkeys((*(old.record.finalizers if old else ()), *new.record.finalizers)):
            if finalizer not in remaining:
                yield Step(Event.Type.RELEASED, at, finalizer, seconds)
    if new.ended and (new.requested or new.record.key in kinds.DETAILED):
        yield Step(Event.Type.GONE, at, seconds=seconds)


def _requested(record: Record, seen: datetime) -> datetime:
    """A grace period of centuries overflows the API server's own arithmetic, and then its deadline says nothing."""
    try:
        requested = record.requested or seen
    except OverflowError:
        return seen
    return requested if requested.year >= 1970 else seen
