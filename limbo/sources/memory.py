"""A cluster held in memory. The live and watched sources build on it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from limbo import kinds
from limbo.diagnosis.core.reader import FILTERS, ClusterReader, FullName, matches_filters
from limbo.records import SDK_OWNER, APIResource, BlindSpot, DeletedObject, GroupKind, Json, ObjectRecord
from limbo.sources.selectors import select


class Listing(Struct):
    """The objects of one kind. If there is a `blind_spot`, they are complete only in `namespaces`."""

    records: list[ObjectRecord]
    blind_spot: BlindSpot | None = None
    namespaces: frozenset[str] = frozenset()
    objects: list[Json] | None = None  # the full objects, if the source has them


def _without_copies(listings: Mapping[GroupKind, Listing]) -> Mapping[GroupKind, Listing]:
    """Drop each object that has a Namespace's UID. Multi-tenancy APIs serve namespaces under a kind of their own."""
    uids = {record.uid for record in listings[kinds.NAMESPACE].records} if kinds.NAMESPACE in listings else set()
    return {
        kind: replace(listing, records=[record for record in listing.records if record.uid not in uids])
        if kind != kinds.NAMESPACE and listing.records and not listing.records[0].namespace
        else listing
        for kind, listing in listings.items()
    }


class MemoryCluster(ClusterReader):
    """Serves the listings that it is given, which must not change. A kind that has no listing is a blind spot.

    Each index is built on first use, because a healthy cluster needs very few.
    """

    def __init__(
        self,
        name: str,
        now: datetime,
        resources: Mapping[GroupKind, APIResource],
        listings: Mapping[GroupKind, Listing],
        *,
        deleted: Iterable[DeletedObject] = (),
        failed_groups: Iterable[BlindSpot] = (),
    ) -> None:
        self.name, self.now, self.listings = name, now, _without_copies(listings)
        self._resources, self._deleted = resources, tuple(deleted)
        self._indexes: dict[tuple[GroupKind | None, str], dict[str | None, list[ObjectRecord]]] = {}
        unlisted = (spot for spot in super().blind_spots() if (spot.group, spot.kind) not in listings)
        failed = filter(None, (listing.blind_spot for listing in listings.values()))
        self._blind_spots = [*failed_groups, *failed, *unlisted]

    def resources(self) -> Mapping[GroupKind, APIResource]:
        return self._resources

    def can_list(self, kind: GroupKind, namespace: str | None = None) -> bool:
        listing = self.listings.get(kind)
        return listing is not None and (listing.blind_spot is None or namespace in listing.namespaces)

    def blind_spots(self) -> Sequence[BlindSpot]:
        return self._blind_spots

    def records(self, kind: GroupKind | None = None, **filters: str | None) -> Sequence[ObjectRecord]:
        for name in FILTERS:
            if (value := filters.pop(name, None)) is not None:
                found = self._index(kind, name).get(value, ())
                break
        else:
            found = self._of_kind(kind)
        return [record for record in found if matches_filters(record, None, filters)] if filters else list(found)

    def deleting(self) -> Sequence[ObjectRecord]:
        return self._deleting

    def candidates(self) -> Iterable[ObjectRecord]:
        records = self._of_kind(None)
        missing_owners = {owner.uid for record in records for owner in record.owners}
        missing_owners.difference_update(record.uid for record in records)
        deleted_keys = {deleted.record.tracking_key for deleted in self._deleted} - {""}
        return [
            record
            for record in records
            if record.deletion_timestamp
            or SDK_OWNER in record.annotations
            or (record.owners and any(owner.uid in missing_owners for owner in record.owners))
            or (deleted_keys and record.tracking_key in deleted_keys)
        ]

    def deleted(self, kind: GroupKind | None = None, **filters: str | None) -> Sequence[DeletedObject]:
        return [deleted for deleted in self._deleted if matches_filters(deleted.record, kind, filters)]

    def list_full(
        self, kind: GroupKind, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> Sequence[Json] | None:
        objects = self.listings[kind].objects if self.can_list(kind, namespace) else None
        if objects is None or kind == kinds.SECRET:
            return super().list_full(kind, namespace, labels=labels, fields=fields)
        # As in a request's URL, the namespace is ignored for a cluster-scoped object.
        in_scope = (obj for obj in objects if not namespace or obj["metadata"].get("namespace") in (None, namespace))
        return select(in_scope, labels, fields)

    def full_by_name(self, kind: GroupKind, namespace: str | None, fields: str) -> Mapping[FullName, Json] | None:
        if self.upstream and (kind not in self.listings or self.listings[kind].objects is None):
            return self.upstream.full_by_name(kind, namespace, fields)
        return super().full_by_name(kind, namespace, fields)

    @cached_property
    def _deleting(self) -> Sequence[ObjectRecord]:
        return super().deleting()

    def _of_kind(self, kind: GroupKind | None) -> Sequence[ObjectRecord]:
        if kind is None:
            return [record for listing in self.listings.values() for record in listing.records]
        return self.listings[kind].records if kind in self.listings else ()

    def _index(self, kind: GroupKind | None, name: str) -> Mapping[str | None, Sequence[ObjectRecord]]:
        if (kind, name) not in self._indexes:
            index: dict[str | None, list[ObjectRecord]] = {}
            for record in self._of_kind(kind):
                for value in FILTERS[name](record):
                    index.setdefault(value, []).append(record)
            self._indexes[kind, name] = index
        return self._indexes[kind, name]
