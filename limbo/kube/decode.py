"""Decodes the API server's JSON into ObjectRecords. For speed, it skips every field that a record does not need."""

from __future__ import annotations

import re
import sys
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from msgspec import Raw, Struct, field

from limbo import kinds
from limbo.kube.errors import ApiError, KubeError
from limbo.records import (
    HELM_POLICY,
    HELM_RELEASE,
    APIResource,
    Binding,
    GroupKind,
    Json,
    ObjectRecord,
    OwnerReference,
    PolicyRule,
    Role,
    Subject,
    Workload,
)

JSON = "application/json"
METADATA_ONLY = f"{JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1,{JSON}"
METADATA_LIST = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,{JSON}"

MAX_ANNOTATION = 512
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

# Only these annotations are kept, because kubectl and kapp copy entire objects, with Secret values, into others.
_KEPT = re.compile(
    r"""
      .*/paused
    | kube-limbo/.*
    | operator-sdk/primary-resource.*
    | meta\.helm\.sh/.*
    | helm\.sh/(resource-policy|hook.*)
    | kapp\.k14s\.io/(identity|delete-strategy|owned-for-deletion)
    | argocd\.argoproj\.io/(tracking-id|sync-options)
    | kustomize\.toolkit\.fluxcd\.io/(prune|reconcile|ssa)
    | pv\.kubernetes\.io/provisioned-by
    | kubernetes\.io/service-account\.name
    """,
    re.VERBOSE,
)
_EMPTY: dict[str, str] = {}  # shared by all records, which is safe because records are never modified
MALFORMED = (msgspec.DecodeError, UnicodeDecodeError)
_NULL = Raw(b"null")

T = TypeVar("T")
Item = TypeVar("Item")
_Time = Annotated[datetime, msgspec.Meta(tz=True)]


class Page(Struct, Generic[T]):
    """One page of a list."""

    items: list[T]
    resource_version: str
    continue_token: str  # empty on the last page

    def next_query(self, query: Mapping[str, str | int]) -> dict[str, str | int]:
        """Return the query for the next page, given the query for this one. It is empty after the last page."""
        # The token fixes the resourceVersion, and the API server rejects a request that has both.
        options = {key: value for key, value in query.items() if key != "resourceVersion"}
        return options | {"continue": self.continue_token} if self.continue_token else {}


class WatchEvent(Struct, gc=False):
    type: str  # ADDED, MODIFIED, DELETED or BOOKMARK
    record: ObjectRecord | None  # None for a BOOKMARK
    resource_version: str
    about: InvolvedObject | None = None  # only in a watch of Events


class InvolvedObject(Struct, gc=False):
    name: str = ""
    namespace: str | None = None
    uid: str = ""


class _About(Struct, rename="camel", gc=False):
    involved_object: InvolvedObject | None = None


class _Owner(Struct, rename="camel", gc=False):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None
    block_owner_deletion: bool | None = None


class _Meta(Struct, rename="camel", gc=False):
    name: str = ""
    namespace: str | None = None
    uid: str | None = None
    resource_version: str | None = None
    creation_timestamp: _Time | None = None
    deletion_timestamp: _Time | None = None
    deletion_grace_period_seconds: int | None = None
    finalizers: tuple[str, ...] | None = None
    owner_references: list[_Owner] | None = None
    labels: Raw = _NULL
    annotations: dict[str, Raw] | None = None
    managed_fields: Raw = _NULL


class _Object(Struct, gc=False):
    metadata: _Meta = field(default_factory=_Meta)


class _ListMeta(Struct, rename="camel"):
    resource_version: str | None = None
    continue_token: str | None = field(default=None, name="continue")


class _List(Struct, Generic[T]):
    items: list[T] | None  # required, so that another document is not mistaken for an empty list
    metadata: _ListMeta = field(default_factory=_ListMeta)


class _Event(Struct, gc=False):
    type: str
    object: Raw


class _OwnedFields(Struct, gc=False):
    finalizers: dict[str, Raw] | None = field(default=None, name="f:finalizers")
    owners: dict[str, Raw] | None = field(default=None, name="f:ownerReferences")
    annotations: Raw = field(default=_NULL, name="f:annotations")


class _Fields(Struct, gc=False):
    metadata: _OwnedFields | None = field(default=None, name="f:metadata")


class _Manager(Struct, gc=False):
    manager: str = ""
    fields: _Fields | None = field(default=None, name="fieldsV1")


_object = msgspec.json.Decoder(_Object).decode
_list = msgspec.json.Decoder(_List[Raw]).decode
_metadata_list = msgspec.json.Decoder(_List[_Object]).decode
decode_json = msgspec.json.Decoder(Json).decode
_event = msgspec.json.Decoder(_Event).decode
_managers = msgspec.json.Decoder(list[_Manager] | None).decode


def accept(resource: APIResource, *, single: bool = False) -> str:
    """Return the Accept header that requests only what a record needs. `single` is for a get or a watch."""
    if resource.group_kind in kinds.SPEC_RETAINED or (single and resource.group_kind == kinds.EVENT):
        return JSON
    return METADATA_ONLY if single else METADATA_LIST


def decode_list(resource: APIResource, body: bytes) -> Page[ObjectRecord]:
    if resource.group_kind not in kinds.SPEC_RETAINED:
        # One pass is faster. If it fails, the second finds out whether only some items are invalid.
        with suppress(*MALFORMED):
            api_version, kind = resource.api_version, resource.kind
            return _decoded(_metadata_list(body), lambda item: _record(api_version, kind, item.metadata, None))
    return decode_page(resource, body, record_decoder(resource))


def record_decoder(resource: APIResource) -> Callable[[Raw], ObjectRecord]:
    """Return a function that decodes one item of a list of this resource."""
    api_version, kind, retained = resource.api_version, resource.kind, resource.group_kind in kinds.SPEC_RETAINED
    return lambda item: _record(api_version, kind, _metadata(item), item if retained else None)


def decode_full_list(resource: APIResource, body: bytes) -> Page[Json]:
    """Decode a page of full objects. The API server omits apiVersion and kind from the items, so they are added."""
    type_meta = {"apiVersion": resource.api_version, "kind": resource.kind}
    return decode_page(resource, body, lambda item: decode_json(item) | type_meta)


def decode_page(resource: APIResource, body: bytes, decode_item: Callable[[Raw], T]) -> Page[T]:
    try:
        return _decoded(_list(body), decode_item)
    except MALFORMED:
        raise KubeError(f"The list of {resource.name} is malformed. Check the API service that serves it.") from None


def _decoded(page: _List[Item], decode_item: Callable[[Item], T]) -> Page[T]:
    items = list(map(decode_item, page.items or ()))
    return Page(items, page.metadata.resource_version or "", page.metadata.continue_token or "")


def decode_event(resource: APIResource, line: bytes) -> WatchEvent:
    """Decode one line of a watch. Raise ApiError for an ERROR event, such as 410 Gone."""
    try:
        event = _event(line)
        if event.type == "ERROR":
            status = decode_json(event.object).get("code")
            raise ApiError.of(status if isinstance(status, int) else 500, bytes(event.object))
        meta = _metadata(event.object)
        full = event.object if resource.group_kind in kinds.SPEC_RETAINED else None
        record = None if event.type == "BOOKMARK" else _record(resource.api_version, resource.kind, meta, full)
        about = msgspec.json.decode(event.object, type=_About) if resource.group_kind == kinds.EVENT else _About()
    except MALFORMED:
        raise KubeError(f"The watch of {resource.name} is malformed. Check the API service that serves it.") from None
    return WatchEvent(event.type, record, meta.resource_version or "", about.involved_object)


def record_of(obj: Json) -> ObjectRecord:
    """Return the record of a full object, which must have its apiVersion and kind."""
    api_version, kind, raw = obj.get("apiVersion", ""), obj.get("kind", ""), Raw(msgspec.json.encode(obj))
    retained = GroupKind.of(api_version, kind) in kinds.SPEC_RETAINED
    return _record(api_version, kind, _metadata(raw), raw if retained else None)


def _metadata(raw: Raw) -> _Meta:
    try:
        return _object(raw).metadata
    except msgspec.ValidationError:
        # An aggregated API can return anything. One invalid field must not hide the object, or fail the whole list.
        fields = _dig(msgspec.json.decode(raw), "metadata")
        valid = {key: value for key, value in fields.items() if _is_valid(key, value)}
        return _object(msgspec.json.encode({"metadata": valid})).metadata


def _is_valid(key: str, value: object) -> bool:
    try:
        _object(msgspec.json.encode({"metadata": {key: value}}))
    except msgspec.ValidationError:
        return False
    return True


def _record(api_version: str, kind: str, meta: _Meta, full: Raw | None) -> ObjectRecord:
    namespace = sys.intern(meta.namespace) if meta.namespace else None
    managers, creator = _field_managers(meta) if meta.finalizers or meta.owner_references else (_EMPTY, "")
    if meta.annotations and HELM_POLICY in meta.annotations and not _written_by_helm(meta):
        managers = managers | {HELM_POLICY: ""}
    return ObjectRecord(
        uid=meta.uid or _synthetic_uid(api_version, kind, namespace, meta.name),
        api_version=api_version,
        kind=kind,
        name=meta.name,
        created=meta.creation_timestamp or EPOCH,
        namespace=namespace,
        deletion_timestamp=meta.deletion_timestamp,
        grace_seconds=meta.deletion_grace_period_seconds or 0,
        finalizers=tuple(map(sys.intern, meta.finalizers)) if meta.finalizers else (),
        owners=tuple(map(_owner, meta.owner_references)) if meta.owner_references else (),
        labels=_labels(bytes(meta.labels)),
        annotations=_annotations(meta.annotations) if meta.annotations else _EMPTY,
        managers=managers,
        creator=creator,
        detail=None if full is None else _detail(GroupKind.of(api_version, kind), namespace, msgspec.json.decode(full)),
    )


def _synthetic_uid(api_version: str, kind: str, namespace: str | None, name: str) -> str:
    """Return a stable UID for an object that has none, as in some aggregated APIs."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"{GroupKind.of(api_version, kind)}/{namespace or ''}/{name}"))


def _owner(owner: _Owner) -> OwnerReference:
    flags = bool(owner.controller), bool(owner.block_owner_deletion)
    return OwnerReference(sys.intern(owner.api_version), sys.intern(owner.kind), owner.name, owner.uid, *flags)


@lru_cache(maxsize=2048)
def _labels(raw: bytes) -> dict[str, str]:
    """Decode labels. Objects with equal labels, such as the pods of one workload, share one dict to save memory."""
    return _strings(msgspec.json.decode(raw))


def _strings(node: object) -> dict[str, str]:
    pairs = node.items() if isinstance(node, dict) else ()
    return {sys.intern(key): value for key, value in pairs if isinstance(value, str)} or _EMPTY


@lru_cache(maxsize=2048)
def _is_kept(key: str) -> bool:
    return _KEPT.fullmatch(key) is not None


def _annotations(raw: dict[str, Raw]) -> dict[str, str]:
    kept = {key: str(msgspec.json.decode(value) or "")[:MAX_ANNOTATION] for key, value in raw.items() if _is_kept(key)}
    return kept or _EMPTY


def _field_managers(meta: _Meta) -> tuple[dict[str, str], str]:
    """Return the field manager that added each finalizer, and the one that added the ownerReferences."""
    managers, creator = {}, ""
    try:
        entries = _managers(meta.managed_fields) or ()
    except msgspec.ValidationError:
        return _EMPTY, ""
    for entry in entries:
        if owned := entry.fields and entry.fields.metadata:
            for finalizer in meta.finalizers or ():
                if finalizer not in managers and f'v:"{finalizer}"' in (owned.finalizers or ()):
                    managers[sys.intern(finalizer)] = sys.intern(entry.manager)
            if not creator and meta.owner_references and any(key != "." for key in owned.owners or ()):
                creator = sys.intern(entry.manager)
    return managers or _EMPTY, creator


def _written_by_helm(meta: _Meta) -> bool:
    """Return True if the field manager that wrote the release's name also wrote its resource policy."""
    with suppress(msgspec.ValidationError):
        for entry in _managers(meta.managed_fields) or ():
            owned = bytes(entry.fields.metadata.annotations) if entry.fields and entry.fields.metadata else b""
            if all(f'"f:{key}"'.encode() in owned for key in (HELM_POLICY, HELM_RELEASE)):
                return True
    return False


def _dig(node: Any, *path: str) -> Json:
    for key in path:
        node = node.get(key) if isinstance(node, dict) else None
    return node if isinstance(node, dict) else {}


def _entries(node: Json, key: str) -> list[Json]:
    found = node.get(key)
    return [entry for entry in found if isinstance(entry, dict)] if isinstance(found, list) else []


def _detail(kind: GroupKind, namespace: str | None, obj: Json) -> Workload | Role | Binding:
    if kind in kinds.ROLES:
        parts = ("apiGroups", "resources", "verbs", "resourceNames")
        rules = (rule for rule in _entries(obj, "rules") if rule.get("resources"))
        return Role(tuple(PolicyRule(*(tuple(rule.get(part) or ()) for part in parts)) for rule in rules))
    if kind in kinds.BINDINGS:
        role = _dig(obj, "roleRef")
        subjects = tuple(_subject(subject, namespace) for subject in _entries(obj, "subjects"))
        return Binding(role.get("kind", ""), role.get("name", ""), subjects)
    pod = _dig(obj, "spec", "template", "spec")
    return Workload(
        account=pod.get("serviceAccountName") or pod.get("serviceAccount") or "default",
        replicas=None if kind == kinds.DAEMON_SET else _dig(obj, "spec").get("replicas", 1),
        images=tuple(container["image"] for container in _entries(pod, "containers") if container.get("image")),
        pod_labels=_strings(_dig(obj, "spec", "template", "metadata", "labels")),
    )


def _subject(subject: Json, binding_namespace: str | None) -> Subject:
    """Decode a binding's subject. A ServiceAccount's namespace defaults to that of the RoleBinding."""
    kind = subject.get("kind", "")
    namespace = (subject.get("namespace") or binding_namespace) if kind == "ServiceAccount" else None
    return Subject(kind, subject.get("name", ""), namespace)
