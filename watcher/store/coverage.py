"""Stores which kinds of a cluster can be read."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import NamedTuple

import msgspec
from django.db.models import F, QuerySet
from django.utils import timezone

from limbo import kinds
from limbo.records import GroupKind
from watcher.models import LONG, Coverage, Item, NamespaceLabel, Tombstone, column
from watcher.store import bulk, inventory
from watcher.store.messages import Change, CoverageUpdate, KindRemoved

State = Coverage.State

UNSERVED = "the cluster no longer serves this kind, but Limbo did not see its objects being deleted"


class _Row(NamedTuple):
    name: str
    group: str
    kind: str
    state: str
    since: str | None

    @property
    def group_kind(self) -> GroupKind:
        return GroupKind(self.group, self.kind)


def stored(cluster_id: int) -> list[CoverageUpdate]:
    rows = Coverage.objects.filter(cluster_id=cluster_id)
    return [CoverageUpdate(row.name, row.group_kind, row.state, row.resource, row.reason) for row in rows]


def record(cluster_id: int, covers: Iterable[CoverageUpdate]) -> None:
    """Store the updates in order. A first sync has two for each kind, so they share one read and one write."""
    known = {row[0]: _Row(*row) for row in bulk.fetch(Coverage, _Row._fields, cluster_id)}
    now, changed = bulk.time_text(timezone.now()), dict[str, bulk.Row]()
    for cover in covers:
        new = _Row(column(cover.name, 507), column(cover.kind.group), column(cover.kind.kind), str(cover.state), now)
        old = known.get(new.name)
        if old is None and new.kind:  # a CRD that was recreated may have had another plural
            for name in [row.name for row in known.values() if row.kind == new.kind and row.group == new.group]:
                Coverage.objects.filter(cluster_id=cluster_id, name=name).delete()
                del known[name]
                changed.pop(name, None)
        if old and old.group_kind != new.group_kind:  # the plural now belongs to another kind
            items_of(cluster_id, old.group_kind).delete()
        if old and old.state == new.state:
            new = new._replace(since=old.since)
        elif new.state in (State.EXCLUDED, State.UNFOLLOWED):  # no watch would keep these rows up to date
            items_of(cluster_id, new.group_kind).delete()
            if cover.kind == kinds.NAMESPACE:
                NamespaceLabel.objects.filter(cluster_id=cluster_id).delete()
        known[new.name] = new
        changed[new.name] = new._asdict() | {
            "cluster_id": cluster_id,
            "reason": column(cover.reason, 2 * LONG),
            "served_as": msgspec.json.decode(msgspec.json.encode(cover.resource).replace(b"\\u0000", b"\\ufffd")),
        }
    bulk.insert(Coverage, list(changed.values()), replace=("cluster_id", "name"))


def retire(cluster_id: int, retired: KindRemoved) -> None:
    """Handle a kind that left discovery. If it still has stored objects, it becomes a blind spot and they are kept."""
    name, kind = column(retired.name, 507), GroupKind(*map(column, retired.kind))
    items = items_of(cluster_id, kind)
    rows = Coverage.objects.filter(cluster_id=cluster_id, group=kind.group, kind=kind.kind)
    if kind.kind and rows.exclude(name=name).exists():  # it is still served under another plural
        return
    if _crd_was_deleted(cluster_id, name) and not items.exclude(finalizers="").exists():
        # Deleting a CRD deletes its objects first, and only a finalizer could have kept one.
        uids = items.values_list("uid", flat=True)
        inventory.apply(cluster_id, [Change(retired.kind, uid, None, retired.at, False, gone=True) for uid in uids])
    if items.exists():
        record(cluster_id, [CoverageUpdate(name, kind, State.UNSERVED, reason=UNSERVED)])
    else:
        rows.filter(name=name).delete()


def unserved(cluster_id: int, definitions: Collection[str], at: datetime) -> list[KindRemoved]:
    """Return the unserved kinds to check again, because their CRDs have now been deleted."""
    rows = Coverage.objects.filter(cluster_id=cluster_id, state=State.UNSERVED, name__in=definitions)
    return [KindRemoved(row.name, row.group_kind, at) for row in rows]


def items_of(cluster_id: int, kind: GroupKind) -> QuerySet[Item]:
    return Item.objects.filter(cluster_id=cluster_id, group=kind.group, kind=kind.kind)


def _crd_was_deleted(cluster_id: int, name: str) -> bool:
    where = {"cluster_id": cluster_id, "group": kinds.CRD.group, "kind": kinds.CRD.kind, "namespace": "", "name": name}
    deleted = Tombstone.objects.filter(**where, pk__gt=F("cluster__last_old_tombstone"))
    return deleted.exists() and not Item.objects.filter(**where).exists()
