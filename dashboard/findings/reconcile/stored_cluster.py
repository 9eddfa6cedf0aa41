"""A cluster as the watcher stored it in the database, with its history. The server's diagnosis reads this source."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

import msgspec
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from dashboard import runtime
from limbo import kinds
from limbo.diagnosis.core.dependencies import COVERAGE
from limbo.diagnosis.core.reader import ClusterReader, FullName, matches_filters
from limbo.kube.errors import KubeError
from limbo.records import APIResource, BlindSpot, DeletedObject, GroupKind, Json, ObjectRecord
from limbo.sources.live_reader import LiveReader
from watcher import models
from watcher.models import LONG, Coverage, Event, Item, Tombstone, column
from watcher.store import bulk

MAX_TOMBSTONES = 1000
READ_AHEAD = 500  # the number of objects whose dependents are read in one query

decode_record = msgspec.json.Decoder(ObjectRecord).decode


@dataclass(frozen=True)
class CoverageCache:
    stamp: int | None
    resources: dict[GroupKind, APIResource]
    blind_spots: list[BlindSpot]
    watched: frozenset[GroupKind]


_covered: dict[int, CoverageCache] = {}


def covered(row: models.Cluster) -> CoverageCache:
    """Return the cluster's coverage. It is read often, so it is cached until its stamp changes."""
    stamp = row.stamps.get(COVERAGE)
    if (known := _covered.get(row.pk)) is None or stamp is None or known.stamp != stamp:
        rows = list(Coverage.objects.filter(cluster=row).order_by("name"))
        known = _covered[row.pk] = CoverageCache(
            stamp=stamp,
            resources={coverage.group_kind: resource for coverage in rows if (resource := coverage.resource)},
            blind_spots=[coverage.blind_spot for coverage in rows if coverage.state in Coverage.BLIND],
            watched=frozenset(coverage.group_kind for coverage in rows if coverage.state == Coverage.State.WATCHING),
        )
    return known


def _decoded(rows: QuerySet[Item]) -> list[ObjectRecord]:
    return [decode_record(body) for body in rows.values_list("body", flat=True)]


class StoredCluster(ClusterReader):
    """Reads the inventory. `overlay` is a record just read from the API server, which replaces the stored one.

    If `budgeted`, its requests to the API server count against the cluster's budget, and may have to wait.
    """

    def __init__(self, row: models.Cluster, overlay: ObjectRecord | None = None, budgeted: bool = False) -> None:
        self._row, self._overlay, self._budgeted = row, overlay, budgeted
        self.name, self.now = row.name, timezone.now() + timedelta(seconds=row.clock_offset)
        self._fresh = row.fresh  # read once: this copy of the row is never updated, so it would soon look stale
        self._coverage = covered(row)
        self._items = Item.objects.filter(cluster_id=row.pk)
        # Cached: read for every object that a workload blocks.
        self._scalings: dict[str, tuple[datetime, int] | None] = {}
        self._expected: dict[str, None] = {}  # the UIDs whose dependents will probably be asked for, in order
        self._dependents: dict[str, list[ObjectRecord]] = {}

    def expect(self, uids: Iterable[str]) -> None:
        """Say that the dependents of these objects will be asked for. One query for all is much cheaper."""
        self._expected.update(dict.fromkeys(uids))

    def resources(self) -> Mapping[GroupKind, APIResource]:
        return self._coverage.resources

    def version(self) -> str:
        return self._row.version

    def blind_spots(self) -> Sequence[BlindSpot]:
        return self._coverage.blind_spots

    def can_list(self, kind: GroupKind, namespace: str | None = None) -> bool:
        return kind in self._coverage.watched and self._fresh

    def _columns(self, kind: GroupKind | None, filters: Mapping[str, str | None]) -> dict[str, Any]:
        """Return only the filters of the most selective index, so that no query planner picks a worse index."""
        for field in ("uid", "owner"):
            if (value := filters.get(field)) is not None:
                return {field: column(value)}
        if (key := filters.get("tracking_key")) is not None:
            return {"mark": column(key, LONG)}
        found: dict[str, Any] = {"kind": kind.kind, "group": kind.group} if kind else {}
        resource = self._coverage.resources.get(kind) if kind else None
        if (namespace := filters.get("namespace")) is not None or (resource and not resource.namespaced):
            found["namespace"] = column(namespace or "")
        if (name := filters.get("name")) is not None:
            found["name"] = column(name, LONG)
        return found

    def records(self, kind: GroupKind | None = None, **filters: str | None) -> Sequence[ObjectRecord]:
        key = filters.get("tracking_key")
        if owner := filters.get("owner"):
            found = self._dependents_of(owner)
        elif key and key.startswith("sdk:") and not self._has_sdk_objects:  # asked for each custom resource
            found = []
        elif finalizer := filters.get("finalizer"):
            found = _decoded(self._items.filter(**self._columns(kind, filters), finalizers__contains=f" {finalizer} "))
        elif (columns := self._columns(kind, filters)).keys() & {"uid", "name"}:
            found = self._fetch(**columns)
        else:
            found = _decoded(self._items.filter(**columns))
        if filters:
            self.expect(record.uid for record in found)
        return [record for record in self._overlaid(found) if matches_filters(record, kind, filters)]

    def _fetch(self, **where: str | Sequence[str]) -> list[ObjectRecord]:
        """Read a few records, in a tenth of the time that the ORM takes to build the query."""
        return [decode_record(body) for (body,) in bulk.fetch(Item, ("body",), self._row.pk, **where)]

    def _dependents_of(self, uid: str) -> list[ObjectRecord]:
        if uid not in self._dependents:
            ahead = [self._expected.popitem()[0] for _ in range(min(READ_AHEAD, len(self._expected)))]
            found: dict[str, list[ObjectRecord]] = {owner: [] for owner in (uid, *ahead)}
            for record in (*self._fetch(owner=list(map(column, found))), *self._with_several_owners):
                for owner in record.owners:
                    found.get(owner.uid, []).append(record)
            self._dependents |= found
        return self._dependents.pop(uid)

    @cached_property
    def _with_several_owners(self) -> list[ObjectRecord]:
        return _decoded(self._items.filter(more_owners=True))

    @cached_property
    def _has_sdk_objects(self) -> bool:
        return self._items.filter(mark__startswith="sdk:", mark__gte="sdk").exists()

    def count(self, kind: GroupKind, namespace: str | None = None) -> int:
        return self._items.filter(**self._columns(kind, {"namespace": namespace})).count()

    def finalizers_on(self, kind: GroupKind) -> Set[str]:
        rows = self._items.filter(**self._columns(kind, {})).values_list("finalizers", flat=True).distinct()
        return {name for names in rows for name in names.split()}

    def has_more_deletions_than(self, count: int) -> bool:
        return self._items.filter(deleting=True)[count:].exists()

    def full_by_name(self, kind: GroupKind, namespace: str | None, fields: str) -> Mapping[FullName, Json] | None:
        return self.upstream.full_by_name(kind, namespace, fields) if self.upstream else None

    def _overlaid(self, found: Iterable[ObjectRecord]) -> Iterable[ObjectRecord]:
        return {record.uid: record for record in (*found, *filter(None, [self._overlay]))}.values()

    def deleting(self) -> Sequence[ObjectRecord]:
        return [
            record
            for record in self._overlaid(_decoded(self._items.filter(deleting=True)))
            if record.deletion_timestamp
        ]

    def candidates(self) -> Iterable[ObjectRecord]:
        return self._overlaid((*self.deleting(), *self.possible_leftovers()))

    def possible_leftovers(self) -> list[ObjectRecord]:
        """Return the objects whose owner or release may have been deleted."""
        owners = self._items.filter(owner__gt="").values("owner").distinct()
        missing = owners.exclude(Exists(self._items.filter(uid=OuterRef("owner"))))
        keys = self._items.filter(mark__gt="").values("mark").distinct()
        deleted_keys = keys.filter(Exists(Tombstone.objects.filter(cluster_id=self._row.pk, mark=OuterRef("mark"))))
        unowned = self._items.filter(deleting=False).exclude(owner__gt="")
        return [
            # An object whose first owner exists is not a leftover, whatever happened to its other owners.
            *_decoded(self._items.filter(deleting=False, owner__in=missing)),
            *_decoded(unowned.filter(mark__in=deleted_keys).exclude(mark__startswith="sdk:")),
            *_decoded(unowned.filter(mark__in=keys.filter(mark__startswith="sdk:"))),
            *_decoded(unowned.filter(mark__in=self._releases_without_record(keys.exclude(mark__in=deleted_keys)))),
        ]

    def _releases_without_record(self, keys: QuerySet[Item, Any]) -> set[str]:
        """Return the tracking keys of Helm releases that have no release Secret or ConfigMap.

        That object has no tracking key itself, and may be the only part of the release that was deleted.
        """
        helm_keys = keys.filter(mark__startswith="helm:")
        releases = {row["mark"] for row in helm_keys} if self.can_list(kinds.SECRET) else set()
        if not releases:
            return releases
        stores = self._items.filter(kind__in=(kinds.SECRET.kind, kinds.CONFIG_MAP.kind))
        records = _decoded(stores.filter(body__contains='"owner":"helm"'))
        return releases - {f"helm:{record.namespace}/{record.labels.get('name')}" for record in records}

    def deleted(self, kind: GroupKind | None = None, **filters: str | None) -> Sequence[DeletedObject]:
        columns = self._columns(kind, filters)
        newest = "-id" if columns.keys() & {"uid", "owner", "name"} else "-at"
        rows = Tombstone.objects.filter(cluster_id=self._row.pk, **columns).order_by(newest)
        found = rows.values_list("pk", "body", "at", "witnessed", "held")[:MAX_TOMBSTONES]
        return [
            DeletedObject(record, at, witnessed, tuple(held.split()))
            for pk, body, at, witnessed, held in found
            # Filtered here and not in SQL, so that no query planner prefers the primary key to a better index.
            if pk > self._row.last_old_tombstone and matches_filters(record := decode_record(body), kind, filters)
        ]

    def last_scaled(self, uid: str) -> tuple[datetime, int] | None:
        if uid not in self._scalings:
            # Filtered here and not in SQL, so that the query uses the index on uid.
            wanted = (Event.Type.SCALED, self._row.pk)
            scalings = [event for event in Event.objects.filter(uid=uid) if (event.type, event.cluster_id) == wanted]
            last = max(scalings, key=lambda event: event.pk, default=None)
            self._scalings[uid] = (last.at, last.before or 0) if last else None
        return self._scalings[uid]

    @cached_property
    def upstream(self) -> ClusterReader | None:  # type: ignore[override]
        """The API server, for reads on demand. None if the cluster is not configured, or its credentials fail."""
        excluded = {(spot.group, spot.kind) for spot in self.blind_spots() if spot.excluded}
        readable = {kind: resource for kind, resource in self.resources().items() if kind not in excluded}
        try:
            client = runtime.budgeted_client(self.name) if self._budgeted else runtime.client(self.name)
            return LiveReader(client, readable, bool(runtime.configured(self.name).remediation))
        except KubeError:
            return None
