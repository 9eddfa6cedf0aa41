"""Lists a kind for a snapshot: its records and, if a rule is likely to read them, its scrubbed objects."""

from __future__ import annotations

from contextlib import suppress

from msgspec import Raw

from limbo import kinds
from limbo.kube import decode
from limbo.kube.client import Client
from limbo.kube.errors import KubeError
from limbo.kube.reads import list_items
from limbo.records import APIResource, GroupKind, Json, ObjectRecord
from limbo.snapshot.scrub import scrub
from limbo.sources.list_all import records_only
from limbo.sources.memory import Listing

# A preflight of any target can read the full objects of these kinds.
ALWAYS = frozenset(
    (
        *(kinds.NAMESPACE, kinds.NODE, kinds.POD, kinds.SERVICE, kinds.ENDPOINT_SLICE, kinds.EVENT, kinds.LEASE),
        *(kinds.PVC, kinds.PV, kinds.ATTACHMENT, kinds.API_SERVICE, kinds.CRD, *kinds.WORKLOADS),
        *(kinds.MUTATING_WEBHOOKS, kinds.VALIDATING_WEBHOOKS, kinds.POLICY, kinds.POLICY_BINDING),
        GroupKind("policy", "PodDisruptionBudget"),
    )
)
NEVER = (kinds.SECRET, kinds.CONFIG_MAP)


class Scrubbed(list[Json]):
    """Objects that have been scrubbed. A snapshot scrubs any other list before it saves it."""


def list_kind(client: Client, resource: APIResource) -> Listing:
    if resource.group_kind in ALWAYS:
        return _in_full(client, resource) or records_only(client, resource)
    listing = records_only(client, resource)
    if resource.group_kind not in NEVER and any(record.finalizers for record in listing.records):
        return _in_full(client, resource) or listing
    return listing


def _in_full(client: Client, resource: APIResource) -> Listing | None:
    """Return None if the list fails. The metadata is much smaller, and may still be readable."""
    with suppress(KubeError):
        items = list_items(client, resource, _decode, decode.JSON)
        return Listing([record for record, _ in items], objects=Scrubbed(obj for _, obj in items))
    return None


def _decode(resource: APIResource, body: bytes) -> decode.Page[tuple[ObjectRecord, Json]]:
    kind, record_of = resource.group_kind, decode.record_decoder(resource)
    type_meta = {"apiVersion": resource.api_version, "kind": resource.kind}  # a built-in kind's items lack these

    def both(item: Raw) -> tuple[ObjectRecord, Json]:
        return record_of(item), scrub(kind, item) | type_meta

    return decode.decode_page(resource, body, both)
