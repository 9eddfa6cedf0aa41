"""Caches cluster reads and records what each result used, so that it is recomputed only when that changes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from datetime import datetime, timedelta
from enum import Enum
from functools import partial, wraps
from typing import Concatenate, Literal, ParamSpec, TypeVar, cast

from limbo import kinds
from limbo.config.schema import Config
from limbo.config.thresholds import Threshold, threshold_for
from limbo.diagnosis.core.batching import Batcher
from limbo.diagnosis.core.cache import Cache
from limbo.diagnosis.core.catalog import Catalog
from limbo.diagnosis.core.dependencies import (
    COVERAGE,
    OTHER_DELETIONS,
    Dependencies,
    finalizers_keys,
    full_keys,
    records_keys,
)
from limbo.diagnosis.core.model import Unchecked
from limbo.diagnosis.core.reader import ANY_GROUP, ClusterReader
from limbo.records import (
    AccessReview,
    APIResource,
    BlindSpot,
    DeletedObject,
    DryRun,
    GroupKind,
    Json,
    ObjectRecord,
    ObjectRef,
)

T = TypeVar("T")
Q = TypeVar("Q")
P = ParamSpec("P")

# A failed read is retried after this time, because no event announces the end of a temporary error.
RETRY = timedelta(seconds=15)

# Logs and Normal events are not watched. They are read again after half of the deletion's age, within these limits.
# The caller must diagnose everything again every MAX_POLL, which saves scheduling each old deletion separately.
MIN_POLL, MAX_POLL = timedelta(seconds=5), timedelta(minutes=5)

_RBAC = (*kinds.ROLES, *kinds.BINDINGS)
_RBAC_KEYS = [key for kind in _RBAC for key in records_keys(kind, {})]
_ADMISSION = (kinds.MUTATING_WEBHOOKS, kinds.VALIDATING_WEBHOOKS, kinds.POLICY, kinds.POLICY_BINDING)
# The API server caches these kinds, so just after a change it can still decide from the old objects.
CACHED_BY_SERVER = frozenset(str(kind) for kind in (*_RBAC, *_ADMISSION, kinds.ENDPOINT_SLICE))


class Missing(Enum):
    """The reason why a full object was not returned. Both values are falsy."""

    NOT_FOUND = "not found"
    UNREADABLE = "unreadable"

    def __bool__(self) -> Literal[False]:
        return False


class Context:
    """The rules' cached view of one cluster at one moment."""

    def __init__(self, cluster: ClusterReader, config: Config) -> None:
        self.cluster, self.config = cluster, config
        self.now = cluster.now
        self.catalog = Catalog(config.catalog)
        self.dependencies = Dependencies()
        self.cache = Cache(self.now)
        self._batcher = Batcher(self.cache)

    def advance(self, cluster: ClusterReader, changed: Set[str]) -> None:
        """Move to a later state of the cluster. Drop the results that used a `changed` key, or have expired."""
        self.cluster, self.now, self.dependencies = cluster, cluster.now, Dependencies()
        self.cache.advance(self.now, changed)

    @contextmanager
    def tracing(self) -> Iterator[Dependencies]:
        """Collect the dependencies of the reads inside the block, separately from the caller's."""
        outer, self.dependencies = self.dependencies, Dependencies()
        try:
            yield self.dependencies
        finally:
            self.dependencies = outer

    def memoize(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the cached result, computing it if needed. The caller inherits its dependencies in both cases."""
        if (entry := self.cache.get(key)) is None:
            outer, self.dependencies = self.dependencies, Dependencies()  # as `tracing`, which is too slow for this
            try:
                entry = self.cache.put(key, compute(), self.dependencies)
            finally:
                self.dependencies = outer
        entry.add_to(self.dependencies)
        return cast(T, entry.value)

    def depend_on(self, record: ObjectRecord) -> None:
        """Outdate the result when this record changes. A result that is cached under the record's UID needs this."""
        self.dependencies.reads.update(records_keys(record.group_kind, {"uid": record.uid}))

    def deadline_passed(self, moment: datetime) -> bool:
        """Return True if the moment has passed. Otherwise, schedule the result to be recomputed at that moment.

        Rules must use this for every comparison with the current time.
        """
        if moment > self.now:
            self.dependencies.requeue(moment)
        return moment <= self.now

    def note_unchecked(self, sentence: str, *mentions: ObjectRef, needs_dry_run: bool = False) -> None:
        self.dependencies.unchecked.add(Unchecked(sentence, mentions, needs_dry_run))

    def threshold(self, record: ObjectRecord) -> Threshold:
        return threshold_for(self.config, self.cluster.name, record)

    def resources(self) -> Mapping[GroupKind, APIResource]:
        self.dependencies.reads.add(COVERAGE)
        return self.cluster.resources()

    def resource(self, kind: GroupKind) -> APIResource | None:
        return self.resources().get(kind)

    def blind_spots(self) -> Sequence[BlindSpot]:
        self.dependencies.reads.add(COVERAGE)
        return self.cluster.blind_spots()

    def group_fails(self, group: str) -> bool:
        """Return True if API discovery fails for the group."""
        if failing := any(spot.group in (group, ANY_GROUP) and not spot.kind for spot in self.blind_spots()):
            self.dependencies.unreadable.add(group)
        return failing

    def can_list(self, kind: GroupKind, namespace: str | None = None) -> bool:
        self.dependencies.reads.add(COVERAGE)
        if not (readable := self.cluster.can_list(kind, namespace)):
            self.dependencies.unreadable.add(str(kind))
        return readable

    def can_list_all(self, of: Iterable[GroupKind], namespace: str | None = None) -> bool:
        """Return True if every kind can be listed. It checks them all, so that each unreadable one is recorded."""
        return not [kind for kind in of if not self.can_list(kind, namespace)]

    def unreadable_kinds(self, namespace: str | None = None) -> list[str]:
        """Return the resources whose objects `records` cannot show, in one namespace or in the whole cluster."""

        def find() -> list[str]:
            names = {spot.resource for spot in self.blind_spots() if not spot.kind}
            self.dependencies.unreadable |= names
            for kind, resource in self.resources().items():
                matters = {"list", "delete"} <= set(resource.verbs) and (resource.namespaced or not namespace)
                if matters and kind not in kinds.NOT_WATCHED and not self.can_list(kind, namespace):
                    names.add(resource.name)
            return sorted(names)

        return self.memoize(("hidden", namespace), find)

    def _read(self, key: Hashable, keys: Callable[[], Iterable[str]], fetch: Callable[[], T]) -> T:
        def read() -> T:
            self.dependencies.reads.update(keys())
            if (found := fetch()) is None:
                self.dependencies.reads.add(COVERAGE)
                self.dependencies.requeue(self.now + RETRY)
            return found

        return self.memoize(key, read)

    def poll(self, key: Hashable, record: ObjectRecord, fetch: Callable[[Context], T]) -> T | Missing:
        """Read something about a Terminating object that no watch reports. Objects with the same key share a request.

        Return NOT_FOUND for an object that is not Terminating, or whose deletion is still too recent to need this.
        """
        begun = record.deletion_timestamp
        if not begun or not self.deadline_passed(begun + self.threshold(record).warning / 2):
            return Missing.NOT_FOUND

        def read() -> T:
            self.dependencies.requeue(self.now + MIN_POLL)
            return fetch(self)

        if (interval := max((self.now - begun) / 2, MIN_POLL)) < MAX_POLL:
            self.dependencies.requeue(self.now + interval)
        with self.tracing():
            return self.memoize(key, read)

    def records(self, kind: GroupKind | None = None, **filters: str | None) -> Sequence[ObjectRecord]:
        """Return the matching records, sorted so that no result depends on the order in which they arrived."""
        return self._read(
            ("records", kind, *filters.items()),
            lambda: records_keys(kind, filters),
            lambda: sorted(self.cluster.records(kind, **filters), key=sort_key),
        )

    def deleting(self) -> Sequence[ObjectRecord]:
        """Return every Terminating object. See OTHER_DELETIONS."""
        return self._read("deleting", lambda: [OTHER_DELETIONS], lambda: sorted(self.cluster.deleting(), key=sort_key))

    def finalizers_on(self, kind: GroupKind) -> Set[str]:
        """Return the finalizers that any object of this kind has."""
        return self._read(("finalizers", kind), lambda: finalizers_keys(kind), lambda: self.cluster.finalizers_on(kind))

    def find(self, kind: GroupKind, namespace: str | None, name: str) -> ObjectRecord | None:
        return next(iter(self.records(kind, namespace=namespace, name=name)), None)

    def is_absent(self, kind: GroupKind, namespace: str | None, name: str) -> bool:
        """Return True if the object is known not to exist. Return False if its kind cannot be read."""
        return self.find(kind, namespace, name) is None and self.can_list(kind, namespace)

    def deleted(self, kind: GroupKind | None = None, **filters: str | None) -> Sequence[DeletedObject]:
        """Return the matching deleted objects, the most recent first."""

        def latest_first() -> list[DeletedObject]:
            found = self.cluster.deleted(kind, **filters)
            return sorted(found, key=lambda gone: (gone.at, gone.record.uid), reverse=True)

        return self._read(("gone", kind, *filters.items()), lambda: records_keys(kind, filters), latest_first)

    def list_full(self, kind: GroupKind, namespace: str | None = None, **selectors: str) -> Sequence[Json] | None:
        """Return the full objects that match the selectors, or None if they cannot be read."""

        def fetch() -> Sequence[Json] | None:
            return self.cluster.list_full(kind, namespace, **selectors)

        return self._read_full(("details", kind, namespace, *selectors.items()), kind, namespace, "", fetch)

    def _read_full(
        self, key: Hashable, kind: GroupKind, namespace: str | None, name: str, fetch: Callable[[], T | None]
    ) -> T | None:
        found = self._read(key, lambda: full_keys(kind, self._scope(kind, namespace), name), fetch)
        if found is None:
            self.dependencies.unreadable.add(str(kind))
        return found

    def _scope(self, kind: GroupKind, namespace: str | None) -> str | None:
        """As in a request's URL, the namespace is ignored for a cluster-scoped kind."""
        resource = self.cluster.resources().get(kind)
        return None if resource and not resource.namespaced else namespace

    def get(self, kind: GroupKind, namespace: str | None, name: str) -> Json | Missing:
        """Return one full object."""

        def fetch() -> list[Json] | None:
            return self._batcher.named(self.cluster, kind, self._scope(kind, namespace), name)

        found = self._read_full(("named", kind, namespace, name), kind, namespace, name, fetch)
        return Missing.UNREADABLE if found is None else found[0] if found else Missing.NOT_FOUND

    def warning_events(self, namespace: str | None) -> Sequence[Json] | None:
        """Return the Warning events about the objects in a namespace or, for None, about cluster-scoped objects."""
        fetch = partial(self._events, namespace, "type!=Normal")
        return self._read_full(("warnings", namespace), kinds.EVENT, namespace, "", fetch)

    def normal_events(self, namespace: str | None) -> Sequence[Json] | None:
        """Return the other events. They are not watched, so call this only through `poll`."""
        return self._events(namespace, "type=Normal", MIN_POLL)

    def _events(self, namespace: str | None, fields: str, max_age: timedelta = timedelta.max) -> Sequence[Json] | None:
        if namespace:
            return self._batcher.events(self.cluster, namespace, fields, max_age)
        # Events about a cluster-scoped object can be in any namespace.
        return self.cluster.list_full(kinds.EVENT, fields=f"{fields},involvedObject.namespace=")

    def get_full(self, record: ObjectRecord) -> Json | Missing:
        """Return the record's full object. One that was recreated under the same name is NOT_FOUND."""
        found = self.get(record.group_kind, record.namespace, record.name)
        return Missing.NOT_FOUND if found and found["metadata"].get("uid", record.uid) != record.uid else found

    def allowed(self, access: AccessReview) -> bool | None:
        def fetch() -> bool | None:
            if access != access.cluster_wide and self._batcher.many_like(access, self.now):
                with self.tracing():  # if this review fails, the narrow one may still work
                    if self.allowed(access.cluster_wide):
                        return True
            return self.cluster.allowed(access)

        return self._read(access, lambda: _RBAC_KEYS, fetch)

    def dry_run(self, key: Hashable, record: ObjectRecord, finalizer: str | None) -> DryRun | None:
        """Return the result of a server-side dry run. Writes with the same key share one request."""

        def keys() -> Iterator[str]:
            yield from full_keys(record.group_kind, record.namespace, record.name)
            yield from records_keys(kinds.NAMESPACE, {"name": record.namespace})
            yield from (key for kind in (kinds.ENDPOINT_SLICE, *_ADMISSION) for key in full_keys(kind))

        # The list hides None from _read, which would retry. Here None only means that dry runs are not allowed.
        return self._read(("dry run", key, finalizer), keys, lambda: [self.cluster.dry_run(record, finalizer)])[0]

    def find_controller(self, search: Callable[[Context, Q], T], query: Q) -> T:
        """Run attribution's search in this cluster. A subclass can take the result from another cluster."""
        return search(self, query)

    def leases_reflect(self, deletion: DeletedObject) -> bool:
        """Return True if the Leases that the deleted workload held can be trusted to stop being renewed."""
        return True


def sort_key(record: ObjectRecord) -> tuple[str, str, str, str]:
    return record.kind, record.namespace or "", record.name, record.uid


def memoized(function: Callable[Concatenate[Context, P], T]) -> Callable[Concatenate[Context, P], T]:
    """Cache the function's result in the Context. Its other arguments must be hashable."""

    @wraps(function)
    def cached(context: Context, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return context.memoize((function, args, *kwargs.items()), lambda: function(context, *args, **kwargs))

    return cached
