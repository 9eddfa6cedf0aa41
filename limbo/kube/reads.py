"""Blocking reads that return ObjectRecords, from whichever version of a kind works."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from limbo.kube import decode
from limbo.kube.client import Client
from limbo.kube.errors import ApiError
from limbo.kube.versions import in_any_version
from limbo.records import APIResource, ObjectRecord

# The watch cache ignores a limit. But while that cache is not ready, a list with a limit is served from etcd, and one
# without a limit gets a 429.
PAGE = 5000

T = TypeVar("T")


def list_records(
    client: Client, resource: APIResource, namespace: str | None = None, labels: str = ""
) -> list[ObjectRecord]:
    return list_items(client, resource, decode.decode_list, decode.accept(resource), namespace, labels)


def list_items(
    client: Client,
    resource: APIResource,
    decode_page: Callable[[APIResource, bytes], decode.Page[T]],
    accept: str,
    namespace: str | None = None,
    labels: str = "",
) -> list[T]:
    """List a kind. Unless the client is `consistent`, the items come from the API server's watch cache.

    That cache is several times faster than etcd, and at most moments behind it.
    """
    query = {"limit": str(PAGE), "labelSelector": labels, "resourceVersion": "" if client.consistent else "0"}

    def read(served: APIResource, retry_for: float) -> list[T]:
        return client.list_pages(served, namespace, query, decode_page, accept, retry_for)

    return in_any_version(resource, read)


def read_metadata(client: Client, resource: APIResource, namespace: str | None, name: str) -> ObjectRecord | None:
    """Return one object's current record, or None if it does not exist. A Secret's data is not requested."""

    def read(served: APIResource, retry_for: float) -> ObjectRecord:
        accept = decode.accept(served, single=True)
        obj = client.request("GET", served.path(namespace, name), accept=accept, retry_for=retry_for)
        return decode.record_of(obj | {"apiVersion": served.api_version, "kind": served.kind})

    try:
        return in_any_version(resource, read)
    except ApiError as error:
        if error.status == 404:
            return None
        raise
