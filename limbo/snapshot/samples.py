"""Chooses the objects whose deletion a snapshot forecasts, to find the access reviews and kinds that a preflight reads.

A forecast for every object would take longer than all the rest of a snapshot, and most would repeat the same reads.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from limbo import kinds
from limbo.records import GroupKind, Json, ObjectRecord, Role
from limbo.sources.memory import Listing

# These fields select a kind or a controller. So does a constant such as `Secret` or `Retain`, in any field.
_SELECTING = ("apiVersion", "apiGroup", "group", "driver")


def samples(listings: Mapping[GroupKind, Listing]) -> list[ObjectRecord]:
    """Return one object with finalizers from each set that differs only in names, numbers and text.

    Terminating objects are left out, because each of them is diagnosed.
    """
    roles = (record.detail for kind in kinds.ROLES if kind in listings for record in listings[kind].records)
    named_by_rbac = {name for role in roles if isinstance(role, Role) for rule in role.rules for name in rule.names}
    chosen: dict[Hashable, ObjectRecord] = {}
    for kind, listing in listings.items():
        finalized = [record for record in listing.records if record.finalizers and not record.deletion_timestamp]
        shapes = _shapes(listing.objects or ()) if finalized else {}
        for record in finalized:
            name = record.name if record.name in named_by_rbac else ""
            metadata = (record.finalizers, *record.managers.items(), *record.labels.items(), *record.annotations)
            chosen.setdefault((kind, record.ref.scope, name, metadata, shapes.get(record.uid)), record)
    return list(chosen.values())


def _shapes(objects: Iterable[Json]) -> dict[str, Hashable]:
    """Return the shape of each object that has finalizers, by UID."""
    known: dict[int, Hashable] = {}  # scrubbed objects share their equal parts

    def shape(value: Any, field: str) -> Hashable:
        if isinstance(value, str):
            return value if field in _SELECTING or value[:1].isupper() else bool(value)
        if not isinstance(value, dict | list):
            return bool(value)
        if id(value) not in known:
            pairs = value.items() if isinstance(value, dict) else ((field, item) for item in value)
            known[id(value)] = frozenset((key, shape(item, key)) for key, item in pairs)
        return known[id(value)]

    return {
        obj["metadata"].get("uid"): tuple((key, shape(part, key)) for key, part in obj.items() if key != "metadata")
        for obj in objects
        if obj["metadata"].get("finalizers")
    }
