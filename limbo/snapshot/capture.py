"""Reads a snapshot from a cluster."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial

import msgspec
from msgspec.structs import replace

from limbo.config.schema import Config
from limbo.diagnosis.attribution.names import is_built_in
from limbo.diagnosis.core.model import EvidenceSource
from limbo.diagnosis.core.reader import ClusterReader
from limbo.diagnosis.core.serialize import timestamp
from limbo.diagnosis.engine import Engine
from limbo.diagnosis.status.log_lines import parse
from limbo.preflight.risks import deletion_risks
from limbo.records import AccessReview, APIResource, BlindSpot, Container, GroupKind, Json, ObjectRecord
from limbo.snapshot.listing import ALWAYS, NEVER, Scrubbed
from limbo.snapshot.pseudonyms import Pseudonyms
from limbo.snapshot.samples import samples
from limbo.snapshot.scrub import scrub
from limbo.sources.file_cluster import FileCluster, Snapshot
from limbo.sources.list_all import WORKERS
from limbo.sources.memory import Listing, MemoryCluster

_OTHER_FIELDS = ("format", "version", "taken", "server_version", "resources")


class _Recorder(ClusterReader):
    """Passes every read on, and remembers those that a listing would not repeat."""

    def __init__(self, cluster: ClusterReader) -> None:
        self.name, self.now, self.upstream, self._cluster = cluster.name, cluster.now, cluster, cluster
        self.kinds: set[GroupKind] = set()
        self.reviews: dict[AccessReview, bool | None] = {}
        self.logs: dict[Container, str | None] = {}

    def resources(self) -> Mapping[GroupKind, APIResource]:
        return self._cluster.resources()

    def blind_spots(self) -> Sequence[BlindSpot]:
        return self._cluster.blind_spots()

    def candidates(self) -> Iterable[ObjectRecord]:
        return self._cluster.candidates()

    def list_full(
        self, kind: GroupKind, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> Sequence[Json] | None:
        self.kinds.add(kind)
        return self._cluster.list_full(kind, namespace, labels=labels, fields=fields)

    def allowed(self, access: AccessReview) -> bool | None:
        return self.reviews.setdefault(access, self._cluster.allowed(access))

    def log(self, container: Container) -> str | None:
        return self.logs.setdefault(container, self._cluster.log(container))


def capture(cluster: MemoryCluster, config: Config, namespaces: Sequence[str]) -> Snapshot:
    """`namespaces` are where to read the kinds that RBAC forbids across the cluster."""
    finalized = [record for record in cluster.records() if record.finalizers]
    groups = {record.group_kind.group for record in finalized}
    wanted = {
        kind for kind in cluster.resources() if kind in ALWAYS or (kind.group in groups and not is_built_in(kind.group))
    }
    wanted |= {record.group_kind for record in finalized}
    listings = _with_objects(cluster, cluster.listings, wanted, namespaces)
    # Diagnose, to find the other reads. Any threshold may be used later, so everything counts as stuck.
    saved = MemoryCluster(
        cluster.name, cluster.now, cluster.resources(), listings, failed_groups=_failed_groups(cluster)
    )
    saved.upstream, recorder = cluster, _Recorder(saved)
    engine = Engine(recorder, replace(config, stuck_after=timedelta(microseconds=1), thresholds=()))
    evidence = (piece for found in engine.diagnose_all() for cause in found.causes for piece in cause.evidence)
    quotes = {piece.quote for piece in evidence if piece.source is EvidenceSource.LOG}
    held = {record.kind.lower() for record in cluster.deleting()} - {"secret"}
    deletion_risks(engine.context, samples(listings))
    listings = _with_objects(cluster, listings, recorder.kinds - wanted, namespaces)
    return Snapshot(
        cluster=cluster.name,
        taken=cluster.now,
        server_version=cluster.version(),
        resources=list(cluster.resources().values()),
        failed_groups=_failed_groups(cluster),
        listings=[(kind.group, kind.kind, listing) for kind, listing in listings.items()],
        reviews=[(access, allowed) for access, allowed in recorder.reviews.items() if allowed is not None],
        logs=[
            (container, list(_quoted(log, quotes, held))) for container, log in recorder.logs.items() if log is not None
        ],
    )


def _failed_groups(cluster: ClusterReader) -> list[BlindSpot]:
    return [spot for spot in cluster.blind_spots() if not spot.kind]


def _with_objects(
    cluster: MemoryCluster, listings: Mapping[GroupKind, Listing], wanted: set[GroupKind], namespaces: Sequence[str]
) -> dict[GroupKind, Listing]:
    ordered = sorted(kind for kind in wanted if kind in cluster.resources() and kind not in NEVER)
    with ThreadPoolExecutor(WORKERS) as pool:
        found = dict(zip(ordered, pool.map(partial(_read, cluster, namespaces), ordered), strict=True))
    return {**listings, **{kind: listing for kind, listing in found.items() if listing}}


def _read(cluster: MemoryCluster, namespaces: Sequence[str], kind: GroupKind) -> Listing | None:
    listing = cluster.listings.get(kind) or Listing([])
    if isinstance(listing.objects, Scrubbed):
        return listing
    if kind in cluster.listings and not listing.records:
        return replace(listing, objects=[])
    if (objects := cluster.list_full(kind)) is None:
        in_each = {namespace: cluster.list_full(kind, namespace) for namespace in namespaces}
        if not (readable := {namespace: found for namespace, found in in_each.items() if found is not None}):
            return None
        objects = [obj for found in readable.values() for obj in found]
        spot = listing.blind_spot or BlindSpot.of(cluster.resources()[kind], "it could be read only in some namespaces")
        listing = replace(listing, blind_spot=spot, namespaces=frozenset(readable))
    return replace(listing, objects=[scrub(kind, obj) for obj in objects])


def _quoted(log: str, quotes: set[str], kind_names: set[str]) -> Iterator[str]:
    """Yield the last occurrence of each line that a finding quotes, with only the fields that are needed."""
    lines = (line for line in map(parse, log.split("\n")) if line.quote in quotes)
    for body, at in {line.essentials(kind_names): line.at for line in lines}.items():
        yield f"{timestamp(at)} {body}" if at else body


def redacted(snapshot: Snapshot) -> Snapshot:
    """Return the snapshot with pseudonyms in place of names, hosts and addresses."""
    public = [text for api in snapshot.resources for text in (api.group, api.kind, api.plural, *api.verbs)]
    public += (name for _, _, listing in snapshot.listings for record in listing.records for name in record.finalizers)
    data, pseudonyms = msgspec.to_builtins(snapshot), Pseudonyms(public)
    private = {key: value for key, value in data.items() if key not in _OTHER_FIELDS}
    pseudonyms.learn(private)
    return msgspec.convert(data | pseudonyms.apply(private) | {"redacted": True}, Snapshot)


def cause_counts(snapshot: Snapshot, config: Config) -> Counter[str]:
    """Count the snapshot's causes by code, to check that redaction has changed none."""
    findings = Engine(FileCluster(snapshot), config).diagnose_all()
    return Counter(cause.code for found in findings for cause in found.causes)
