"""The one way in which diagnosis reads a cluster."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Protocol

from watcher.records import Access, BlindSpot, DryRun, Gone, Json, Kind, Record, Resource


class Cluster(Protocol):
    """Read-only. No method raises because of the cluster: what cannot be read is None, or a blind spot."""

    @property
    def name(self) -> str: ...

    @property
    def now(self) -> datetime: ...

    def resources(self) -> Mapping[Kind, Resource]:
        """Every kind that discovery serves, whether or not it can be listed."""

    def blind_spots(self) -> Sequence[BlindSpot]: ...

    def sees(self, kind: Kind, namespace: str | None = None) -> bool:
        """Whether `records` is complete for this kind, in one namespace or else everywhere."""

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
        """The objects that match every filter given, in any order. `owner` is a UID."""

    def deleting(self) -> Sequence[Record]:
        """Every object that has a deletionTimestamp."""

    def suspects(self) -> Iterable[Record]:
        """At least every object that is deleting, has an owner that is not among the records, or has an
        `sdk:` mark; and, with history, those whose `helm:` or `kapp:` mark was also on something that is gone."""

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
        """Remembered objects, the latest first; the oldest of very many may be left out. Empty without history."""

    def last_scaled(self, uid: str) -> tuple[datetime, int] | None:
        """When a workload's replicas last changed, and what they were before. None without history."""

    def details(
        self, kind: Kind, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> Sequence[Json] | None:
        """Whole objects, by the API's own selectors. None if they cannot be read; always None for Secrets."""

    def allowed(self, access: Access) -> bool | None:
        """None if the cluster will not say."""

    def dry_run(self, record: Record, finalizer: str | None) -> DryRun | None:
        """Try removing the finalizer or, with none, deleting the object. None if that may not be tried."""
