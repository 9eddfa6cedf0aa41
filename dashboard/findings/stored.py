"""A cluster as the watcher has stored it, with its history, for diagnosis to read."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

import msgspec
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from dashboard import runtime
from dashboard.diagnosis.sight import COVERAGE
from watcher import kinds, models
from watcher.kube.details import Details
from watcher.kube.errors import KubeError
from watcher.models import LONG, Coverage, Event, Item, Tombstone, column
from watcher.records import Access, BlindSpot, DryRun, Gone, Json, Kind, Record, Resource

MOST_REMEMBERED = 1000

decode_record = msgspec.json.Decoder(Record).decode


@dataclass(frozen=True)
class Covered:
    stamp: int | None
    resources: dict[Kind, Resource]
    blind_spots: list[BlindSpot]
    watched: frozenset[Kind]


_covered: dict[int, Covered] = {}


def covered(row: models.Cluster) -> Covered:
    """Read often and seldom changed, so it is kept until the watcher's stamp for it differs."""
    stamp = row.stamps.get(COVERAGE)
    if (known := _covered.get(row.pk)) is None or stamp is None or known.stamp != stamp:
        rows = list(Coverage.objects.filter(cluster=row).order_by("name"))
        known = _covered[row.pk] = Covered(
            stamp=stamp,
            resources={it.key: resource for it in rows if (resource := it.resource)},
            blind_spots=[it.blind_spot for it in rows if it.state in Coverage.BLIND],
            watched=frozenset(it.key for it in rows if it.state == Coverage.State.WATCHING),
        )
    return known


def _decoded(rows: QuerySet[Item]) -> list[Record]:
    return [decode_record(body) for body in rows.values_list("body", flat=True)]


def _fits(record: Record, kind: Kind | None, wanted: Mapping[str, str | None]) -> bool:
    for name, value in wanted.items():
        if value is None:
            continue
        if name == "owner":
            fits = any(owner.uid == value for owner in record.owners)
        else:
            fits = value in record.finalizers if name == "finalizer" else getattr(record, name) == value
        if not fits:
            return False
    return kind is None or record.key == kind


class StoredCluster:
    """`overlay` is a record that was just read live, and stands in for the stored one."""

    def __init__(self, row: models.Cluster, overlay: Record | None = None) -> None:
        self._row, self._overlay = row, overlay
        self.name = row.name
        self.tick()
        self._fresh = row.fresh  # asked once: this copy of the row only ages, however well the watcher does
        self.covered = covered(row)
        self._items = Item.objects.filter(cluster_id=row.pk)
        self._scalings: dict[str, tuple[datetime, int] | None] = {}  # asked once for each object that a workload holds

    def tick(self) -> None:
        self.now = timezone.now() + timedelta(seconds=self._row.clock_offset)

    def resources(self) -> Mapping[Kind, Resource]:
        return self.covered.resources

    def blind_spots(self) -> Sequence[BlindSpot]:
        return self.covered.blind_spots

    def sees(self, kind: Kind, namespace: str | None = None) -> bool:
        return kind in self.covered.watched and self._fresh

    def _columns(self, kind: Kind | None, wanted: Mapping[str, str | None]) -> dict[str, Any]:
        """Only the filters of the one index that narrows most, so that no query planner picks a worse one."""
        for field, size in (("uid", 253), ("owner", 253), ("mark", LONG)):
            if (value := wanted.get(field)) is not None:
                return {field: column(value, size)}
        found: dict[str, Any] = {"kind": kind.kind, "group": kind.group} if kind else {}
        resource = self.covered.resources.get(kind) if kind else None
        if (namespace := wanted.get("namespace")) is not None or (resource and not resource.namespaced):
            found["namespace"] = column(namespace or "")
        if (name := wanted.get("name")) is not None:
            found["name"] = column(name, LONG)
        return found

    def records(
        self,
        kind: Kind | None = None,
        *,
        namespace: str | None = None,
        name: str | None = None,
        uid: str | None = None,
        owner: str | None = None,
        finalizer: str | None = None,
        mark: str | None = None,
    ) -> Sequence[Record]:
        wanted = {"namespace": namespace, "name": name, "uid": uid, "owner": owner, "mark": mark}
        rows = self._items.filter(**self._columns(kind, wanted))
        found = _decoded(rows.filter(finalizers__contains=f" {finalizer} ") if finalizer else rows)
        if owner:
            found += _decoded(self._items.filter(more_owners=True, body__contains=owner))
        return [it for it in self._overlaid(found) if _fits(it, kind, wanted | {"finalizer": finalizer})]

    def _overlaid(self, found: Iterable[Record]) -> Iterable[Record]:
        return {it.uid: it for it in (*found, *filter(None, [self._overlay]))}.values()

    def deleting(self) -> Sequence[Record]:
        return [it for it in self._overlaid(_decoded(self._items.filter(deleting=True))) if it.deletion]

    def suspects(self) -> Iterable[Record]:
        return self._overlaid((*self.deleting(), *self.possible_leftovers()))

    def possible_leftovers(self) -> list[Record]:
        owners = self._items.filter(owner__gt="").values("owner").distinct()
        missing = owners.exclude(Exists(self._items.filter(uid=OuterRef("owner"))))
        marks = self._items.filter(mark__gt="").values("mark").distinct()
        once_shared = marks.filter(Exists(Tombstone.objects.filter(cluster_id=self._row.pk, mark=OuterRef("mark"))))
        unowned = self._items.filter(deleting=False).exclude(owner__gt="")
        return [
            # With its first owner alive it is no leftover, whatever became of the others.
            *_decoded(self._items.filter(deleting=False, owner__in=missing)),
            *_decoded(unowned.filter(mark__in=once_shared).exclude(mark__startswith="sdk:")),
            *_decoded(unowned.filter(mark__in=marks.filter(mark__startswith="sdk:"))),
            *_decoded(unowned.filter(mark__in=self._unrecorded_releases(marks.exclude(mark__in=once_shared)))),
        ]

    def _unrecorded_releases(self, marks: QuerySet[Item, Any]) -> set[str]:
        """Helm's record of a release carries no mark, and may be all that has gone of it."""
        releases = {it["mark"] for it in marks.filter(mark__startswith="helm:")} if self.sees(kinds.SECRET) else set()
        if not releases:
            return releases
        stores = self._items.filter(kind__in=(kinds.SECRET.kind, kinds.CONFIG_MAP.kind))
        records = _decoded(stores.filter(body__contains='"owner":"helm"'))
        return releases - {f"helm:{it.namespace}/{it.labels.get('name')}" for it in records}

    def gone(
        self,
        kind: Kind | None = None,
        *,
        namespace: str | None = None,
        name: str | None = None,
        uid: str | None = None,
        owner: str | None = None,
        mark: str | None = None,
    ) -> Sequence[Gone]:
        wanted = {"namespace": namespace, "name": name, "uid": uid, "owner": owner, "mark": mark}
        columns = self._columns(kind, wanted)
        newest = "-id" if columns.keys() & {"uid", "owner", "name"} else "-at"
        rows = Tombstone.objects.filter(cluster_id=self._row.pk, **columns).order_by(newest)
        return [
            Gone(record, at, witnessed, tuple(held.split()))
            for body, at, witnessed, held in rows.values_list("body", "at", "witnessed", "held")[:MOST_REMEMBERED]
            if _fits(record := decode_record(body), kind, wanted)
        ]

    def last_scaled(self, uid: str) -> tuple[datetime, int] | None:
        if uid not in self._scalings:
            scalings = [it for it in Event.objects.filter(uid=uid) if it.type == Event.Type.SCALED]
            last = max((it for it in scalings if it.cluster_id == self._row.pk), key=lambda it: it.pk, default=None)
            self._scalings[uid] = (last.at, last.before or 0) if last else None
        return self._scalings[uid]

    @cached_property
    def _live(self) -> Details | None:
        try:
            if (configured := runtime.clusters().get(self.name)) is None:
                return None
            return Details(runtime.client(self.name), self.resources(), bool(configured.remediation))
        except KubeError:
            return None

    def details(
        self, kind: Kind, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> Sequence[Json] | None:
        excluded = any(spot.excluded and (spot.group, spot.kind) == kind for spot in self.blind_spots())
        return (
            self._live.details(kind, namespace, labels=labels, fields=fields) if self._live and not excluded else None
        )

    def allowed(self, access: Access) -> bool | None:
        return self._live.allowed(access) if self._live else None

    def dry_run(self, record: Record, finalizer: str | None) -> DryRun | None:
        return self._live.dry_run(record, finalizer) if self._live else None
