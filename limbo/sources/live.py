"""A cluster that is listed once through its API server. `limbo scan`, `explain` and `preflight` read this source."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from limbo.kube.client import Client
from limbo.kube.discovery import Discovery, discover
from limbo.kube.errors import KubeError
from limbo.records import BlindSpotCode, DeletedObject, GroupKind, ObjectRecord
from limbo.sources.list_all import ListKind, Progress, is_excluded, list_all, records_only, tracked_resources
from limbo.sources.live_reader import LiveReader
from limbo.sources.memory import Listing, MemoryCluster


class LiveCluster(MemoryCluster):
    """Serves records from memory, and requests everything else on demand. It makes dry runs only after `allow`."""

    def __init__(
        self,
        name: str,
        client: Client,
        discovery: Discovery,
        listings: Mapping[GroupKind, Listing],
        exclude: tuple[str, ...] = (),
        deleted: Iterable[DeletedObject] = (),
    ) -> None:
        # The kinds of a failed group are unknown, so only a pattern that matches the whole group excludes it.
        groups = [replace(spot, excluded=is_excluded(exclude, f"*.{spot.group}")) for spot in discovery.failures]
        super().__init__(name, client.now(), discovery.resources, listings, deleted=deleted, failed_groups=groups)
        self.client, self._discovery, self._exclude = client, discovery, exclude
        self.allow()

    def allow(self, dry_runs: bool = False, logs: bool = True) -> LiveCluster:
        """Choose which optional requests diagnosis may make, and return this cluster."""
        served = self._discovery.resources.items()
        readable = {kind: api for kind, api in served if not is_excluded(self._exclude, api.name)}
        self.upstream = LiveReader(self.client, readable, dry_runs, logs)
        return self

    @classmethod
    def read(
        cls,
        client: Client,
        *,
        name: str | None = None,
        discovery: Discovery | None = None,
        namespaces: Sequence[str] = (),
        exclude: tuple[str, ...] = (),
        deleted: Iterable[DeletedObject] = (),
        progress: Progress = lambda done, total: None,
        read: ListKind = records_only,
    ) -> LiveCluster:
        """List every kind. Raise KubeError if the API server cannot be reached.

        A kind that is forbidden cluster-wide is listed in `namespaces`. `deleted` is history that the caller collected.
        """
        discovery = discovery or discover(client)
        listings = list_all(client, tracked_resources(discovery), namespaces, exclude, progress, read)
        if removed := _removed_kinds(client, listings):
            remaining = {kind: resource for kind, resource in discovery.resources.items() if kind not in removed}
            discovery = replace(discovery, resources=remaining)
            listings = {kind: listing for kind, listing in listings.items() if kind not in removed}
        return cls(name or client.credentials.name, client, discovery, listings, exclude, deleted)

    def updated(self, listings: Mapping[GroupKind, Listing], deleted: Iterable[DeletedObject]) -> LiveCluster:
        """Return a copy with the current time, in which these listings and deleted objects replace the old ones."""
        return LiveCluster(
            self.name, self.client, self._discovery, {**self.listings, **listings}, self._exclude, deleted
        )

    def including(self, record: ObjectRecord) -> LiveCluster:
        """Return this cluster with an object that was read by name. RBAC may allow `get` where it forbids `list`."""
        listing = self.listings.get(record.group_kind)
        if listing is None or self.records(record.group_kind, uid=record.uid):
            return self
        others = [old for old in listing.records if (old.namespace, old.name) != (record.namespace, record.name)]
        return self.updated({record.group_kind: replace(listing, records=[*others, record])}, self._deleted)


def _removed_kinds(client: Client, listings: Mapping[GroupKind, Listing]) -> set[GroupKind]:
    """Return the kinds whose CRD was deleted during the listing. They are not blind spots."""
    spots = filter(None, (listing.blind_spot for listing in listings.values()))
    if not_served := {GroupKind(spot.group, spot.kind) for spot in spots if spot.code is BlindSpotCode.NOT_SERVED}:
        with contextlib.suppress(KubeError):
            latest = discover(client)
            failing = {spot.group for spot in latest.failures}
            return {kind for kind in not_served if kind not in latest.resources and kind.group not in failing}
    return set()
