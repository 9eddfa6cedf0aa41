"""A cluster as it was at one moment, read from files. `Snapshot` is also the format that `limbo snapshot` writes."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from limbo import kinds
from limbo.records import AccessReview, APIResource, BlindSpot, Container, GroupKind, Json
from limbo.sources.memory import Listing, MemoryCluster
from limbo.sources.selectors import select

FORMAT, VERSION = "limbo-snapshot", 1


class Snapshot(Struct, kw_only=True):
    """Every later release must read this format. Add only fields with defaults, here and in the structs it holds."""

    format: str = FORMAT
    version: int = VERSION
    cluster: str
    taken: datetime
    server_version: str = ""
    redacted: bool = False
    resources: list[APIResource]
    failed_groups: list[BlindSpot] = []
    listings: list[tuple[str, str, Listing]]  # by API group and kind
    reviews: list[tuple[AccessReview, bool]] = []
    logs: list[tuple[Container, list[str]]] = []


class FileCluster(MemoryCluster):
    """`notes` are sentences about how the files were read."""

    def __init__(self, snapshot: Snapshot, notes: Sequence[str] = ()) -> None:
        resources = {resource.group_kind: resource for resource in snapshot.resources}
        listings = {GroupKind(group, kind): listing for group, kind, listing in snapshot.listings}
        super().__init__(snapshot.cluster, snapshot.taken, resources, listings, failed_groups=snapshot.failed_groups)
        self.notes, self._version = notes, snapshot.server_version
        self.collect_command = ""  # for a dump: the command that collects the kinds that it lacks
        self._reviews, self._logs = dict(snapshot.reviews), dict(snapshot.logs)

    def version(self) -> str:
        return self._version

    def blind_spots(self) -> Sequence[BlindSpot]:
        return [spot for spot in super().blind_spots() if (spot.group, spot.kind) not in kinds.NOT_WATCHED]

    def list_full(
        self, kind: GroupKind, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> Sequence[Json] | None:
        """An incomplete listing still has its own objects, if they are asked for by name."""
        found = super().list_full(kind, namespace, labels=labels, fields=fields)
        if found is None and fields.startswith("metadata.name=") and (listing := self.listings.get(kind)):
            in_scope = (obj for obj in listing.objects or () if obj["metadata"].get("namespace") in (None, namespace))
            return select(in_scope, labels, fields) or None
        return found

    def without_logs(self) -> FileCluster:
        self._logs = {}
        return self

    def allowed(self, access: AccessReview) -> bool | None:
        return self._reviews.get(access, self._reviews.get(access.cluster_wide) or None)

    def log(self, container: Container) -> str | None:
        return None if (lines := self._logs.get(container)) is None else "\n".join(lines)
