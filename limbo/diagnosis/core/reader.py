"""The read-only interface through which diagnosis reads a cluster, and the filters that it takes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from datetime import datetime

from limbo import kinds
from limbo.records import (
    AccessReview,
    APIResource,
    BlindSpot,
    Container,
    DeletedObject,
    DryRun,
    GroupKind,
    Json,
    ObjectRecord,
)

# The group of a blind spot that means that any API group may serve kinds which the source does not know.
ANY_GROUP = "*"

FullName = tuple[str | None, str]  # a namespace and a name

# The filters of `records` and `deleted`, most selective first. Each returns the values that match a record.
FILTERS: dict[str, Callable[[ObjectRecord], Collection[str | None]]] = {
    "uid": lambda record: (record.uid,),
    "owner": lambda record: {owner.uid for owner in record.owners},
    "name": lambda record: (record.name,),
    "tracking_key": lambda record: (record.tracking_key,),
    "finalizer": lambda record: set(record.finalizers),
    "namespace": lambda record: (record.namespace,),
}


def matches_filters(record: ObjectRecord, kind: GroupKind | None, filters: Mapping[str, str | None]) -> bool:
    """Return True if the record is of this kind and matches every filter. None matches anything."""
    for name, value in filters.items():
        if value is not None and value not in FILTERS[name](record):
            return False
    return kind is None or record.group_kind == kind


def full_name(obj: Json) -> FullName:
    return obj["metadata"].get("namespace") or None, obj["metadata"]["name"]


class ClusterReader(ABC):
    """The base class of every source of cluster state.

    A subclass sets `name` and `now`, and overrides only what it can read. Any other call goes to the `upstream` reader
    if there is one. Otherwise the result is "unknown": None, or a blind spot. No method raises when a cluster fails.
    """

    name: str
    now: datetime  # by the cluster's clock
    upstream: ClusterReader | None = None

    @abstractmethod
    def resources(self) -> Mapping[GroupKind, APIResource]:
        """Return every kind that the cluster serves, whether or not it can be listed."""

    def version(self) -> str:
        """Return the API server's version, such as v1.34.3, or an empty string if it is unknown."""
        return self.upstream.version() if self.upstream else ""

    def can_list(self, kind: GroupKind, namespace: str | None = None) -> bool:
        """Return True if `records` has every object of this kind, in one namespace or, for None, in all of them."""
        return self.upstream.can_list(kind, namespace) if self.upstream else False

    def blind_spots(self) -> Sequence[BlindSpot]:
        """Return the kinds and API groups that could hold a stuck object, but cannot be listed."""
        return [
            BlindSpot.of(resource, "this source does not list it")
            for kind, resource in self.resources().items()
            if kinds.is_tracked(resource) and not self.can_list(kind)
        ]

    def records(self, kind: GroupKind | None = None, **filters: str | None) -> Sequence[ObjectRecord]:
        """Return the objects that match all the given FILTERS, in any order. `owner` is a UID."""
        return self.upstream.records(kind, **filters) if self.upstream else ()

    def count(self, kind: GroupKind, namespace: str | None = None) -> int:
        return len(self.records(kind, namespace=namespace))

    def finalizers_on(self, kind: GroupKind) -> Set[str]:
        """Return the finalizers that any object of this kind has."""
        return {name for record in self.records(kind) for name in record.finalizers}

    def deleting(self) -> Sequence[ObjectRecord]:
        """Return every object that has a deletionTimestamp."""
        return [record for record in self.records() if record.deletion_timestamp]

    def candidates(self) -> Iterable[ObjectRecord]:
        """Return the objects to diagnose. An override may leave out those that cannot have a finding.

        It must keep each object that is Terminating, has an owner that is not in `records`, has an `sdk:` tracking key,
        or shares its `helm:` or `kapp:` tracking key with a deleted object.
        """
        return self.records()

    def deleted(self, kind: GroupKind | None = None, **filters: str | None) -> Sequence[DeletedObject]:
        """Return the deleted objects that match, in any order. A source with very many may leave out the oldest."""
        return self.upstream.deleted(kind, **filters) if self.upstream else ()

    def last_scaled(self, uid: str) -> tuple[datetime, int] | None:
        """Return when a workload was last scaled, and how many replicas it had before. None if that is unknown."""
        return self.upstream.last_scaled(uid) if self.upstream else None

    def list_full(
        self, kind: GroupKind, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> Sequence[Json] | None:
        """Return the full objects that match both selectors. None if they cannot be read, and always for Secrets."""
        return self.upstream.list_full(kind, namespace, labels=labels, fields=fields) if self.upstream else None

    def full_by_name(self, kind: GroupKind, namespace: str | None, fields: str) -> Mapping[FullName, Json] | None:
        """As `list_full`, for a list that may be very long and is kept. An override may store it in less memory."""
        found = self.list_full(kind, namespace, fields=fields)
        return None if found is None else {full_name(obj): obj for obj in found}

    def log(self, container: Container) -> str | None:
        """Return the end of a container's log, with a timestamp before each line. None if it cannot be read."""
        return self.upstream.log(container) if self.upstream else None

    def allowed(self, access: AccessReview) -> bool | None:
        """Return whether a ServiceAccount has a permission. None if that cannot be checked."""
        return self.upstream.allowed(access) if self.upstream else None

    def dry_run(self, record: ObjectRecord, finalizer: str | None) -> DryRun | None:
        """Dry-run the removal of the finalizer or, for None, the object's deletion. None if that cannot be tried."""
        return self.upstream.dry_run(record, finalizer) if self.upstream else None
