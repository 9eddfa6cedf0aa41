"""Removes from a full object what may be secret, and what no rule reads.

Objects of one kind repeat each other: a workload's pods have the same containers, volumes and labels. So an object is
decoded only as far as its parts, and equal parts are scrubbed once. The results share them, and must not be modified.
"""

from __future__ import annotations

import hashlib
import os
import re
from functools import lru_cache
from typing import Any, TypedDict

import msgspec
from msgspec import Raw

from limbo import kinds
from limbo.diagnosis.core import unstructured
from limbo.diagnosis.status.log_lines import MASK, mask_credentials
from limbo.records import GroupKind, Json

# These hold literal values, whole embedded objects or schemas. Custom resources embed them as well as pods do.
_DROPPED = re.compile(
    r"""^(command|script|data|stringData|binaryData|values(Object|Content)?|manifests?|schema|caBundle|userData
         |httpHeaders|parameters|postBuild)$
      | (^args|Args)$ | (^e|E)nv(ironment)?(s|Vars?|Variables)?$""",
    re.VERBOSE,
)
_SECRET_FIELD = re.compile(
    r"(pass(w(or)?d|phrase)|secret|token|credentials?|connectionString|dsn"
    r"|(api|access|private|secret|client|license|encryption)[-_]?key)$",
    re.I,
)
# Tools copy the whole object, or the command that changed it, into these annotations.
_COPIES = re.compile(r"last-applied|last-handled|original|/applied$|/change-cause$")
# The rules compare labels and names with those in the records, so they must not change. A label can be called `env`.
_LABELS = ("labels", "matchLabels", "selector", "nodeSelector")
_NAME_FIELD, _NAME = re.compile(r"(^n|N)ame(space)?$"), re.compile(r"[a-z0-9.-]+")
# The rules compare the pod templates of these kinds, to find the revision to roll back to.
_REVISIONS = (kinds.DEPLOYMENT, GroupKind("apps", "ReplicaSet"))
_KEY = os.urandom(16)  # never saved, so a digest cannot be used to guess a value
LONGEST_TEXT = 4096
# The API server adds this volume to each pod. No rule reads its random suffix, which would make every pod different.
_TOKEN_VOLUME = re.compile(rb'"name":"kube-api-access-[a-z0-9]{5}"')


class _Metadata(TypedDict, total=False):
    """The metadata that is saved. Only the Raw fields can hold free text."""

    name: Any
    generateName: Any
    namespace: Any
    uid: Any
    resourceVersion: Any
    generation: Any
    creationTimestamp: Any
    deletionTimestamp: Any
    deletionGracePeriodSeconds: Any
    labels: Raw
    annotations: Raw
    ownerReferences: Raw
    finalizers: Raw


_parts = msgspec.json.Decoder(dict[str, Raw]).decode
_metadata = msgspec.json.Decoder(_Metadata).decode


@lru_cache(8192)
def _text(value: str, field: str) -> str:
    # A reference to a Secret is a valid name, but so are many passwords.
    if _SECRET_FIELD.search(field):
        return MASK
    if len(value) < 12 or field == "uid" or (_NAME_FIELD.search(field) and _NAME.fullmatch(value)):
        return value
    return mask_credentials(value[:LONGEST_TEXT])


@lru_cache(8192)
def _is_dropped(field: str) -> bool:
    return bool(_DROPPED.search(field) or _COPIES.search(field))


def _digests(value: Any) -> Any:
    """Return data of the same shape that shows only which values are equal."""
    if isinstance(value, dict):
        return {key: _digests(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_digests, value))
    return hashlib.blake2s(ascii(value).encode(), key=_KEY, digest_size=4).hexdigest()


def _fields(obj: Json, parent: str, compared: bool) -> Json:
    if parent in _LABELS and all(isinstance(value, str) for value in obj.values()):
        return obj
    kept: Json = {}
    for key, value in obj.items():
        if key == "value" and ("name" in obj or _SECRET_FIELD.search(parent)):  # a variable, a parameter or a header
            kept[key] = MASK
        elif not _is_dropped(key) or (key == "values" and "operator" in obj):  # a selector's values are label values
            kept[key] = _scrubbed(value, key, compared)
        elif compared:
            kept[key] = _digests(_decoded(value))
        elif key == "env" and (sources := [one for one in unstructured.items(_decoded(value)) if "valueFrom" in one]):
            kept[key] = _scrubbed(sources, key, compared)  # a cleanup may need the Secret that one names
        elif key == "parameters" and (bucket := unstructured.string(_decoded(value), "bucketName")):
            kept[key] = {"bucketName": bucket}  # Rook does not delete a bucket that the StorageClass names
    return kept


def _decoded(value: Any) -> Any:
    return msgspec.json.decode(value) if isinstance(value, Raw) else value


@lru_cache(8192)
def _part(encoded: bytes, field: str, compared: bool) -> Any:
    in_parts = field in ("spec", "status") and encoded.startswith(b"{")
    return _scrubbed(_parts(encoded) if in_parts else msgspec.json.decode(encoded), field, compared)


def _scrubbed(value: Any, field: str, compared: bool) -> Any:
    if isinstance(value, Raw):
        return _part(bytes(value), field, compared)
    if isinstance(value, dict):
        return _fields(value, field, compared)
    if isinstance(value, list):
        return [_scrubbed(item, field, compared) for item in value]
    return _text(value, field) if isinstance(value, str) else value


def scrub(kind: GroupKind, obj: Json | Raw) -> Json:
    """Return the object as a snapshot saves it. It can be given as JSON that has not been decoded."""
    parts = _parts(obj if isinstance(obj, Raw) else msgspec.json.encode(obj))
    encoded_meta = parts.pop("metadata", b"{}")
    meta: Json = _metadata(encoded_meta)  # type: ignore[assignment]
    for key in ("labels", "annotations", "ownerReferences", "finalizers"):
        if key in meta:
            meta[key] = _part(bytes(meta[key]), key, False)
    if kind in kinds.NOT_WATCHED:
        managers = unstructured.field_managers({"metadata": msgspec.json.decode(encoded_meta)})
        meta["managedFields"] = [{"manager": name} for name in sorted(managers)]
    if kind == kinds.POD and "spec" in parts:
        parts["spec"] = Raw(_TOKEN_VOLUME.sub(b'"name":"kube-api-access"', parts["spec"]))
    return _fields(parts, "", kind in _REVISIONS) | {"metadata": meta}
