"""Detects when a deletion waits for a controller that the same deletion removes."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from limbo import kinds
from limbo.diagnosis.attribution.candidates import Candidate
from limbo.diagnosis.core import text
from limbo.diagnosis.core.context import Context, memoized
from limbo.diagnosis.core.folding import fold
from limbo.diagnosis.core.kubectl import on
from limbo.diagnosis.core.model import Evidence
from limbo.records import GroupKind, ObjectRecord

FOREGROUND = "foregroundDeletion"


def _owners(context: Context, record: ObjectRecord) -> Iterator[ObjectRecord]:
    """Yield the object's owners, including deleted ones."""
    for owner in record.owners:
        existing = context.records(owner.group_kind, uid=owner.uid)
        yield from existing or (gone.record for gone in context.deleted(owner.group_kind, uid=owner.uid))


def namespace_of(context: Context, name: str | None) -> ObjectRecord | None:
    return context.find(kinds.NAMESPACE, None, name) if name else None


def crd_of(context: Context, kind: GroupKind) -> ObjectRecord | None:
    resource = context.resource(kind)
    return context.find(kinds.CRD, None, resource.name) if resource and "." in kind.group else None


def _parents(context: Context, record: ObjectRecord) -> Iterator[ObjectRecord]:
    yield from _owners(context, record)
    yield from filter(None, (namespace_of(context, record.namespace), crd_of(context, record.group_kind)))


def may_be_own_ancestor(context: Context, record: ObjectRecord) -> bool:
    """Return False if there is no cycle among its ancestors. In a long chain, this is far cheaper than `ancestors`."""

    def acyclic(one: ObjectRecord, _: list[bool]) -> bool:
        context.depend_on(one)
        return True

    return not fold(context, record, lambda one: ("acyclic", one.uid), partial(_parents, context), acyclic)


def ancestors(context: Context, start: ObjectRecord) -> dict[str, ObjectRecord]:
    """Return the object and everything whose deletion cascades to it: owners, namespaces and CRDs, recursively."""
    found, queue = {start.uid: start}, [start]
    while queue:
        for parent in _parents(context, queue.pop()):
            if parent.uid not in found:
                found[parent.uid] = parent
                queue.append(parent)
    return found


@memoized
def _deletions_removing(context: Context, candidate: Candidate) -> set[str]:
    """Return the UIDs of the Terminating objects whose deletion removes, or has removed, this controller."""
    if candidate.workload:
        parents = ancestors(context, candidate.workload)
    else:
        parents = {namespace.uid: namespace} if (namespace := namespace_of(context, candidate.namespace)) else {}
    return {
        uid
        for uid, parent in parents.items()
        if parent.deletion_requested_at
        and (not candidate.gone or candidate.gone.at >= parent.deletion_requested_at)
        and context.records(parent.group_kind, uid=uid)
    }


def terminating_with(context: Context, candidate: Candidate) -> ObjectRecord | None:
    """Return the controller's namespace or workload if it is Terminating. The controller then cannot start again."""
    records = (namespace_of(context, candidate.namespace), candidate.workload if candidate.exists else None)
    return next((record for record in records if record and record.deletion_timestamp), None)


def shared_deletion(context: Context, record: ObjectRecord, candidate: Candidate) -> Evidence | None:
    """Return evidence that one deletion both waits for the object and removes its controller.

    Call this only for a controller that has no ready pod.
    """
    deletions = _deletions_removing(context, candidate)
    if not deletions or (candidate.exists and not terminating_with(context, candidate)):
        return None
    for uid, root in ancestors(context, record).items():
        waits = uid == record.uid or root.group_kind in (kinds.NAMESPACE, kinds.CRD) or FOREGROUND in root.finalizers
        if uid not in deletions or not waits:
            continue
        if candidate.workload and uid == candidate.workload.uid:
            message = f"{text.qualified(root.ref)} is itself being deleted, so it starts no more pods."
        elif root.group_kind == kinds.NAMESPACE:
            message = f"The controller's own namespace `{root.name}` is being deleted, so no pod can start there again."
        else:
            message = f"The controller belongs to {text.qualified(root.ref)}, and was deleted with it."
        namespace = namespace_of(context, root.namespace)
        if namespace and namespace.deletion_timestamp:
            message += f" Its namespace `{namespace.name}` is being deleted too."
        return Evidence(message, root.deletion_requested_at, on("get", root.ref), root.ref)
    return None
