"""What goes with an object although no owner reference says so."""

from __future__ import annotations

from collections.abc import Iterator

from dashboard.diagnosis import objects
from dashboard.diagnosis.leftovers import kept_on_purpose
from dashboard.diagnosis.sight import Sight
from dashboard.diagnosis.storage import SNAPSHOT, SNAPSHOT_CONTENT
from watcher import kinds
from watcher.records import Json, Kind, Record

PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"
TOKEN_OF = "kubernetes.io/service-account.name"

# A claim on stored data: the kind that holds the data, the claim's field that names it, and its policy's field.
_STORES = {
    kinds.CLAIM: (kinds.VOLUME, ("spec", "volumeName"), "persistentVolumeReclaimPolicy"),
    SNAPSHOT: (SNAPSHOT_CONTENT, ("status", "boundVolumeSnapshotContentName"), "deletionPolicy"),
}
CLAIMS = frozenset(_STORES)


def store_of(sight: Sight, claim: Record) -> tuple[Json, str] | None:
    """A claim's volume, or a snapshot's content, and its policy. Both empty if unbound; None if unreadable."""
    kind, path, policy = _STORES[claim.key]
    if (whole := sight.whole(claim)) is None:
        return None
    store = sight.named(kind, None, name) if (name := objects.text(whole, *path)) else {}
    return None if store is None else (store, objects.text(store, "spec", policy))


def reclaimed(sight: Sight, claim: Record) -> Record | None:
    """A volume that no provisioner made has none to delete it either."""
    store, policy = store_of(sight, claim) or ({}, "")
    record = sight.find(_STORES[claim.key][0], None, store["metadata"]["name"]) if policy == "Delete" else None
    return record if record and (record.key != kinds.VOLUME or PROVISIONED_BY in record.annotations) else None


def installed_for(sight: Sight, kind: Kind, namespace: str | None, name: str) -> Iterator[Record]:
    """What an Operator SDK operator has marked as this object's."""
    for path in (f"{namespace}/{name}",) if namespace else (name, f"/{name}"):
        yield from (it for it in sight.records(mark=f"sdk:{kind}:{path}") if not it.owners and not kept_on_purpose(it))


def companions(sight: Sight, record: Record) -> Iterator[Record]:
    """Those that Kubernetes, or a storage driver, deletes once this object has gone."""
    if record.key in CLAIMS:
        yield from filter(None, [reclaimed(sight, record)])
    elif record.key == kinds.SERVICE:
        yield from sight.records(kinds.ENDPOINTS, namespace=record.namespace, name=record.name)
    elif record.key == kinds.SERVICE_ACCOUNT:
        secrets = sight.records(kinds.SECRET, namespace=record.namespace)
        yield from (it for it in secrets if it.annotations.get(TOKEN_OF) == record.name)


def attachments(sight: Sight, volume: Record) -> Iterator[Record]:
    for it in (sight.details(kinds.ATTACHMENT) or ()) if sight.records(kinds.ATTACHMENT) else ():
        if objects.text(it, "spec", "source", "persistentVolumeName") == volume.name:
            yield from sight.records(kinds.ATTACHMENT, uid=it["metadata"]["uid"])
