"""Records which objects each change of a kind's stamp was about, so that readers need not treat all as changed.

The stamps decide whether a kind has changed. If a reader finds a gap in the revisions, it assumes the whole kind did.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import timedelta

import msgspec
from django.utils import timezone

from limbo.diagnosis.core.dependencies import ObjectChange
from watcher.models import Revision
from watcher.store import bulk

# Longer than a reader normally takes between two reads.
KEPT_FOR = timedelta(minutes=1)

# The changed objects of each kind. None means that any of them may have changed.
Changes = dict[str, list[ObjectChange] | None]

_decode = msgspec.json.Decoder(list[ObjectChange]).decode


def merge(into: Changes, more: Iterable[tuple[object, Iterable[ObjectChange] | None]]) -> None:
    for kind, objects in more:
        if (known := into.setdefault(str(kind), [])) is None or objects is None:
            into[str(kind)] = None
        else:
            known.extend(objects)


def record(cluster_id: int, stamps: Mapping[str, int], stamp: int, changes: Changes) -> None:
    """Record that these changes move their kinds from `stamps` to `stamp`."""
    common = {"cluster_id": cluster_id, "stamp": stamp, "at": bulk.time_text(timezone.now())}
    rows = [
        common | {"kind": kind, "previous": stamps[kind], "changes": msgspec.json.encode(objects).decode()}
        for kind, objects in changes.items()
        if objects is not None and kind in stamps
    ]
    bulk.insert(Revision, rows)


def prune(cluster_id: int) -> None:
    Revision.objects.filter(cluster_id=cluster_id, at__lt=timezone.now() - KEPT_FOR).delete()


def between(cluster_id: int, before: Mapping[str, int], after: Mapping[str, int]) -> Changes:
    """Return what changed from one value of Cluster.stamps to a later one."""
    changed = {kind for kind, _ in before.items() ^ after.items()}
    return {
        kind: _objects(cluster_id, kind, before[kind], after[kind]) if kind in before and kind in after else None
        for kind in changed
    }


def _objects(cluster_id: int, kind: str, first: int, last: int) -> list[ObjectChange] | None:
    rows = Revision.objects.filter(cluster_id=cluster_id, kind=kind, stamp__gt=first, stamp__lte=last)
    following = {row[0]: row[1:] for row in rows.values_list("previous", "stamp", "changes")}
    found: list[ObjectChange] = []
    while first != last and first in following:
        first, changes = following.pop(first)
        found += _decode(changes)
    return found if first == last else None
