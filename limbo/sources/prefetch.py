"""Reads a kind's full objects while other kinds are still being listed, if a scan is sure to need many of them."""

from __future__ import annotations

import threading
from contextlib import suppress

from limbo import kinds
from limbo.diagnosis.core.batching import MIN_REQUESTS, OBJECTS_PER_REQUEST
from limbo.kube.client import Client
from limbo.kube.errors import KubeError
from limbo.records import APIResource
from limbo.sources.list_all import records_only
from limbo.sources.memory import Listing

# Secrets are never read in full, and objects of the other two kinds can be very large.
_NEVER = (kinds.SECRET, kinds.CONFIG_MAP, kinds.CRD)
MOST_OBJECTS = 4000  # in one scan. Decoded, they take about 40 MB


class Prefetcher:
    """Lists kinds for a scan of one namespace or, for None, of all. Diagnosis would make these requests one by one."""

    def __init__(self, namespace: str | None) -> None:
        self._namespace, self._room, self._lock = namespace, MOST_OBJECTS, threading.Lock()

    def __call__(self, client: Client, resource: APIResource) -> Listing:
        listing = records_only(client, resource)
        count = len(listing.records)
        needed = sum(self._namespace in (None, one.ref.scope) for one in listing.records if one.deletion_timestamp)
        worthwhile = needed > max(MIN_REQUESTS, count // OBJECTS_PER_REQUEST) and resource.group_kind not in _NEVER
        # The records show which version can be read. If this list fails, diagnosis asks again and reports that.
        if worthwhile and listing.records[0].api_version == resource.api_version and self._reserve(count):
            with suppress(KubeError):
                listing.objects = client.list_full(resource, None, "", "", retry_for=0)
        return listing

    def _reserve(self, count: int) -> bool:
        with self._lock:
            if fits := count <= self._room:
                self._room -= count
        return fits
