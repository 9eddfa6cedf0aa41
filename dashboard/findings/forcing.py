"""Tells when a finalizer was removed by someone other than its controller."""

from __future__ import annotations

from collections.abc import Iterator

from dashboard.diagnosis.engine import Engine
from dashboard.diagnosis.types import Code, Controller, Diagnosis
from watcher.records import Record

_COULD_NOT_ACT = (Code.SELF_DEADLOCK, Code.CONTROLLER_GONE, Code.CONTROLLER_DOWN, Code.CONTROLLER_FORBIDDEN)


def suspicious(before: Diagnosis, remaining: tuple[str, ...]) -> Iterator[tuple[str, Controller]]:
    """Its own finalizers that have gone although their controller was last seen unable to act."""
    for cause in before.causes:
        own = cause.at.uid == before.object.uid and cause.finalizer in before.finalizers
        if own and cause.code in _COULD_NOT_ACT and cause.controller and cause.finalizer not in (None, *remaining):
            yield str(cause.finalizer), cause.controller


def forced(engine: Engine, record: Record, finalizer: str, before: Controller) -> bool:
    """The engine must be new: a controller can come back and finish before the watcher has told of its return."""
    now = engine.controller(record, finalizer)
    # A pod that is starting may well be at work before it is ready.
    return now.status in ("gone", "deleting", "forbidden") or (now.status == "down" and now.replicas == before.replicas)
