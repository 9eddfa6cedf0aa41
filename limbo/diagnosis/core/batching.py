"""Replaces many small requests with one list, once they have cost about as much as that list would."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property

from limbo import kinds
from limbo.diagnosis.core.cache import Cache
from limbo.diagnosis.core.dependencies import full_keys
from limbo.diagnosis.core.grouping import grouped
from limbo.diagnosis.core.reader import ClusterReader, FullName
from limbo.records import AccessReview, GroupKind, Json

MIN_REQUESTS = 3  # these are always made one by one
# One request is taken to cost as much as listing this many objects, or the events of this many namespaces.
OBJECTS_PER_REQUEST, NAMESPACES_PER_REQUEST = 200, 20
# An authorization webhook can deny in one namespace what it allows cluster-wide, so narrow reviews come first.
MOST_REVIEWS = 10
# Requests that are further apart than this are not counted together, so that a calm cluster is never listed.
BURST_GAP = timedelta(seconds=2)


@dataclass
class _List:
    objects: Mapping[FullName, Json] | None  # None if it could not be read
    revision: int
    at: datetime

    @cached_property
    def by_namespace(self) -> dict[str | None, list[FullName]]:
        return grouped((name[0], name) for name in self.objects or ())


@dataclass
class _Burst:
    """The small requests that one list could have replaced."""

    last: datetime
    asked: set[Hashable] = field(default_factory=set)
    limit: int = 0  # how many requests cost as much as the list; counted when first needed


class Batcher:
    """Keeps each list, and answers from it for every object that has not changed since."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._lists: dict[Hashable, _List] = {}
        self._bursts: dict[Hashable, _Burst] = {}

    def named(self, cluster: ClusterReader, kind: GroupKind, namespace: str | None, name: str) -> list[Json] | None:
        """Return the object with this name, in a list that is empty if there is none. None if it is unreadable."""
        # A list of CRDs includes every schema, and one of all ConfigMaps all their data: tens of megabytes.
        scopes = [] if kind == kinds.CRD else [namespace] if kind == kinds.CONFIG_MAP else [None, namespace]
        scopes = [scope for scope in dict.fromkeys(scopes) if cluster.can_list(kind, scope)]
        keys = full_keys(kind, namespace, name)
        listed = next(filter(None, (self._current((kind, scope), keys) for scope in scopes)), None)
        for scope in () if listed else scopes:
            burst = self._count((kind, scope), (namespace, name), cluster.now)
            if len(burst.asked) > MIN_REQUESTS:
                burst.limit = burst.limit or 1 + cluster.count(kind, scope) // OBJECTS_PER_REQUEST
                if len(burst.asked) >= burst.limit and (listed := self._list((kind, scope), cluster, kind, scope)):
                    break
        if listed and listed.objects is not None:
            return list(filter(None, [listed.objects.get((namespace, name))]))
        escaped = name.replace("\\", "\\\\").replace(",", "\\,").replace("=", "\\=")
        found = cluster.list_full(kind, namespace, fields=f"metadata.name={escaped}")
        return None if found is None else [obj for obj in found if obj["metadata"]["name"] == name]

    def events(
        self, cluster: ClusterReader, namespace: str, fields: str, max_age: timedelta = timedelta.max
    ) -> Sequence[Json] | None:
        """Return a namespace's events that match the field selector. `max_age` is for events that are not watched."""
        listed = self._current(fields, full_keys(kinds.EVENT, namespace))
        if not listed or cluster.now - listed.at >= max_age:
            listed, burst = None, self._count(fields, namespace, cluster.now)
            if len(burst.asked) > MIN_REQUESTS and cluster.can_list(kinds.NAMESPACE):
                burst.limit = burst.limit or 1 + cluster.count(kinds.NAMESPACE) // NAMESPACES_PER_REQUEST
                if len(burst.asked) >= burst.limit:
                    listed = self._list(fields, cluster, kinds.EVENT, None, fields)
        if listed and listed.objects is not None:
            return [listed.objects[name] for name in listed.by_namespace.get(namespace, ())]
        return cluster.list_full(kinds.EVENT, namespace, fields=fields)

    def many_like(self, access: AccessReview, now: datetime) -> bool:
        """Return True if the same access was just reviewed in many namespaces, so one review should cover them all."""
        return len(self._count(access.cluster_wide, access, now).asked) > MOST_REVIEWS

    def _current(self, key: Hashable, read: tuple[str, str]) -> _List | None:
        listed = self._lists.get(key)
        usable = listed and listed.objects is not None and not self._cache.changed_since(listed.revision, read)
        return listed if usable else None

    def _count(self, key: Hashable, asked: Hashable, now: datetime) -> _Burst:
        if (burst := self._bursts.get(key)) is None or now - burst.last > BURST_GAP:
            burst = self._bursts[key] = _Burst(now)
        burst.last = now
        burst.asked.add(asked)
        return burst

    def _list(
        self, key: Hashable, cluster: ClusterReader, kind: GroupKind, namespace: str | None, fields: str = ""
    ) -> _List | None:
        """Make the list. Return None if that fails, or has failed before: it may be forbidden, or too slow."""
        if key in self._lists and self._lists.pop(key).objects is None:
            objects = None
        else:
            objects = cluster.full_by_name(kind, namespace, fields)
        del self._bursts[key]
        listed = self._lists[key] = _List(objects, self._cache.revision, cluster.now)
        return None if objects is None else listed
