"""Finds the open findings that depend on a change, without reading the others.

Most findings depend on the same things as many others, apart from their own object. So each distinct set of keys is
stored once, under its digest, and a finding's own keys are not stored at all.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache

from dashboard.findings.models import OPEN, Dependency, Finding
from limbo.diagnosis.core.dependencies import widened, without_own
from limbo.diagnosis.core.serialize import finding_id
from limbo.records import ObjectRecord
from watcher.models import Cluster
from watcher.store import bulk, messages

# Stays below the databases' limits on the number of parameters.
CHUNK = 10_000


@lru_cache(4096)
def _hashed(key: str) -> int:
    return messages.digest(key.encode())


def shared_keys(record: ObjectRecord, reads: set[str]) -> tuple[int, Collection[str]]:
    """Return the keys to store for this object's finding, and their digest."""
    keys = widened(without_own(reads, record))
    return messages.digest("\n".join(sorted(keys)).encode()), keys


def store(cluster_id: int, key_sets: Mapping[int, Collection[str]]) -> None:
    """Store the sets of keys that are new, in the caller's transaction."""
    rows = Dependency.objects.filter(cluster_id=cluster_id, digest__in=key_sets)
    new = key_sets.keys() - set(rows.values_list("digest", flat=True).distinct()) if key_sets else ()
    bulk.insert(
        Dependency,
        [
            {"cluster_id": cluster_id, "digest": digest, "key": _hashed(key)}
            for digest in new
            for key in key_sets[digest]
        ],
    )


def prune(cluster_id: int) -> None:
    used = Finding.objects.filter(cluster_id=cluster_id, dependencies__isnull=False).values("dependencies")
    Dependency.objects.filter(cluster_id=cluster_id).exclude(digest__in=used).delete()


def _chunks(values: Iterable[int]) -> Iterable[list[int]]:
    listed = list(values)
    return (listed[start : start + CHUNK] for start in range(0, len(listed), CHUNK))


def sets_with(cluster_id: int, keys: Iterable[str]) -> set[int]:
    """Return the digests of the stored sets that have any of these keys."""
    rows = Dependency.objects.filter(cluster_id=cluster_id).values_list("digest", flat=True)
    return {digest for chunk in _chunks(map(_hashed, keys)) for digest in rows.filter(key__in=chunk)}


def with_sets(cluster_id: int, digests: Iterable[int]) -> list[str]:
    """Return the UIDs of the open findings that have one of these sets, the oldest first."""
    rows = Finding.objects.filter(cluster_id=cluster_id, dependencies__isnull=False).values_list("since", "uid")
    found = (row for chunk in _chunks(digests) for row in rows.filter(dependencies__in=chunk))
    return [uid for _, uid in sorted(found)]


def open_findings(cluster: Cluster, uids: Iterable[str]) -> dict[str, int]:
    """Return those of these objects that have an open finding, each with the digest of the Item that was diagnosed."""
    if not (ids := [finding_id(cluster.name, uid) for uid in uids]):
        return {}
    rows = bulk.fetch(Finding, ("uid", "source", "state"), cluster.pk, id=ids)
    return {uid: source for uid, source, state in rows if state in OPEN}
