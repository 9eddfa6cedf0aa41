"""A real cluster that is asked each question once, so that many rehearsals all start from the same facts."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, TypeVar, cast

from msgspec.structs import replace

from dashboard.diagnosis.cluster import Cluster
from watcher import kinds
from watcher.records import Access, BlindSpot, DryRun, Gone, Json, Kind, Record, Resource

T = TypeVar("T")
Try = Callable[[Record, str | None], DryRun | None]

# Each passes through every webhook that matches it. Beyond this many, admission is reasoned about instead.
MOST_DRY_RUNS = 500


class Snapshot:
    """Implements `Cluster`. It makes dry runs only with `tries`; `finalized` is a quicker way than reading all."""

    def __init__(
        self, cluster: Cluster, tries: Try | None = None, finalized: Callable[[], Sequence[Record]] | None = None
    ) -> None:
        self.name, self.now = cluster.name, cluster.now
        self._cluster, self._tries, self._finalized = cluster, tries, finalized
        self._answers: dict[Hashable, Any] = {}
        self._tried = 0
        self._failed: set[Kind] = set()

    def _once(self, ask: Callable[..., T], *args: Hashable, **filters: str | None) -> T:
        key = (ask, args, frozenset(filters.items()))
        if key not in self._answers:
            self._answers[key] = ask(*args, **filters)
        return cast(T, self._answers[key])

    def finalized(self) -> Sequence[Record]:
        """Every object that has a finalizer."""
        return self._once(self._finalized or self._with_finalizers)

    def _with_finalizers(self) -> Sequence[Record]:
        return [it for it in self._cluster.records() if it.finalizers]

    def resources(self) -> Mapping[Kind, Resource]:
        return self._cluster.resources()

    def blind_spots(self) -> Sequence[BlindSpot]:
        return self._cluster.blind_spots()

    def sees(self, kind: Kind, namespace: str | None = None) -> bool:
        return self._cluster.sees(kind, namespace)

    def records(self, kind: Kind | None = None, **filters: str | None) -> Sequence[Record]:
        return self._once(self._records, kind, **filters)

    def _records(self, kind: Kind | None, **filters: str | None) -> Sequence[Record]:
        """The server's inventory moves on meanwhile. What is deleting stays as `deleting` first had it."""
        going = self._once(self._deleting_by_uid)
        if (known := going.get(filters.get("uid") or "")) and kind in (None, known.key) and len(filters) == 1:
            return [known]
        found = self._cluster.records(kind, **filters)
        return [going.get(it.uid) or (replace(it, deletion=None, grace=0) if it.deletion else it) for it in found]

    def _deleting_by_uid(self) -> dict[str, Record]:
        return {it.uid: it for it in self.deleting()}

    def deleting(self) -> Sequence[Record]:
        return self._once(self._cluster.deleting)

    def suspects(self) -> Iterable[Record]:
        return self._cluster.suspects()

    def gone(self, kind: Kind | None = None, **filters: str | None) -> Sequence[Gone]:
        return self._once(self._cluster.gone, kind, **filters)

    def last_scaled(self, uid: str) -> tuple[datetime, int] | None:
        return self._once(self._cluster.last_scaled, uid)

    def details(
        self, kind: Kind, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> Sequence[Json] | None:
        found = self._once(self._cluster.details, kind, namespace, labels=labels, fields=fields)
        if found is None and kind != kinds.SECRET and kind not in kinds.UNFOLLOWED and self.sees(kind, namespace):
            self._failed.add(kind)
        return found

    def unread(self) -> list[BlindSpot]:
        """Kinds that were listed, but whose objects could not then be read in full."""
        failed = (self.resources()[kind] for kind in sorted(self._failed) if kind in self.resources())
        return [BlindSpot(it.group, it.kind, it.name, "it was listed, but a later read failed") for it in failed]

    def allowed(self, access: Access) -> bool | None:
        return self._once(self._cluster.allowed, access)

    def dry_run(self, record: Record, finalizer: str | None) -> DryRun | None:
        key = ("dry run", record.uid, finalizer)
        if key not in self._answers and self._tries and self._tried < MOST_DRY_RUNS:
            self._tried += 1
            self._answers[key] = self._tries(record, finalizer)
        return self._answers.get(key)
