"""Lists every kind in a cluster once, and records a blind spot for each kind that cannot be listed."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed

from limbo import kinds
from limbo.config.patterns import matches
from limbo.kube.client import Client
from limbo.kube.discovery import Discovery
from limbo.kube.errors import ApiError, KubeError
from limbo.kube.reads import list_records, read_metadata
from limbo.records import APIResource, BlindSpot, BlindSpotCode, GroupKind, ObjectRecord
from limbo.sources.memory import Listing

# Enough to hide the latency of a distant API server, and few enough to stay within one user's fair share of it.
WORKERS = 12

EXCLUDED = "excluded by the config file"
FORBIDDEN = "no RBAC permission to list it"

Progress = Callable[[int, int], None]  # called with the number of kinds listed so far, and the total
ListKind = Callable[[Client, APIResource], Listing]  # lists one kind across the cluster, or raises KubeError


def records_only(client: Client, resource: APIResource) -> Listing:
    return Listing(list_records(client, resource))


def list_all(
    client: Client,
    resources: Iterable[APIResource],
    namespaces: Sequence[str],
    exclude: tuple[str, ...],
    progress: Progress,
    read: ListKind = records_only,
) -> dict[GroupKind, Listing]:
    """List the resources in parallel. Raise KubeError if the API server becomes unreachable."""
    listings: dict[GroupKind, Listing] = {}
    pool = ThreadPoolExecutor(WORKERS)
    try:
        pending = {pool.submit(_list_kind, client, each, namespaces, exclude, read): each for each in resources}
        for done, future in enumerate(as_completed(pending), 1):
            listings[pending[future].group_kind] = future.result()
            progress(done, len(pending))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return dict(sorted(listings.items()))


def tracked_resources(discovery: Discovery) -> list[APIResource]:
    return list(filter(kinds.is_tracked, discovery.resources.values()))


def is_excluded(exclude: tuple[str, ...], name: str) -> bool:
    return bool(exclude) and matches(exclude, name)


def _list_kind(
    client: Client, resource: APIResource, namespaces: Sequence[str], exclude: tuple[str, ...], read: ListKind
) -> Listing:
    if is_excluded(exclude, resource.name):
        return Listing([], BlindSpot.of(resource, EXCLUDED, excluded=True))
    try:
        return read(client, resource)
    except KubeError as error:
        if error.status == 403:
            return _list_in_namespaces(client, resource, namespaces)
        if error.status == 404:
            return Listing([], BlindSpot.of(resource, "the API server no longer serves it", BlindSpotCode.NOT_SERVED))
        if isinstance(error, ApiError) and error.status != 401:
            return Listing([], BlindSpot.of(resource, error.message))
        client.send("GET", "/api")  # raises if the whole API server is failing, and not only this kind
        return Listing([], BlindSpot.of(resource, str(error)))


def _list_in_namespaces(client: Client, resource: APIResource, namespaces: Sequence[str]) -> Listing:
    """List a kind that is forbidden cluster-wide in each of the namespaces that allow it."""
    records: list[ObjectRecord] = []
    listed = []
    for namespace in namespaces:
        with contextlib.suppress(KubeError):
            if resource.namespaced:
                records += list_records(client, resource, namespace)
                listed.append(namespace)
            elif resource.group_kind == kinds.NAMESPACE:  # users can usually get their own Namespace, but not list it
                records += filter(None, [read_metadata(client, resource, None, namespace)])
    reason = f"{FORBIDDEN} outside namespace {', '.join(listed)}" if listed else FORBIDDEN
    return Listing(records, BlindSpot.of(resource, reason, BlindSpotCode.FORBIDDEN), frozenset(listed))
