"""Works out what a deletion destroys if it finishes: the data on volumes, and what the integrations declare."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from limbo import kinds
from limbo.diagnosis.core import unstructured
from limbo.diagnosis.core.context import Context, Missing, memoized, sort_key
from limbo.diagnosis.core.facts import Deletes, Destroys, UsedBy, facts_of
from limbo.diagnosis.core.folding import MAX_DEPTH, fold
from limbo.diagnosis.core.model import Destroyed
from limbo.diagnosis.core.results import ObjectLoss
from limbo.diagnosis.rules.controllers.pending_finalizer import is_control_plane_finalizer
from limbo.diagnosis.rules.garbage_collector import ORPHAN
from limbo.diagnosis.rules.implicit_dependents import (
    CLAIMS,
    goes_with,
    is_deleted_with,
    retain_patch,
    store_kind,
    store_of,
)
from limbo.records import GroupKind, Json, ObjectRecord, ObjectRef, OwnerReference

_CLAIM_OF = {store_kind(claim): claim for claim in CLAIMS}
# Without these finalizers, a Terminating PersistentVolume disappears and its disk stays.
_DELETES_DISK = ("external-provisioner.volume.kubernetes.io/finalizer", "kubernetes.io/pv-controller")


@dataclass(slots=True)
class Losses:
    """What the deletion of some objects destroys."""

    by_key: dict[str, ObjectLoss] = field(default_factory=dict)
    # The finalizers whose cleanup Limbo cannot describe exactly, each with the kind of an object that has it.
    undescribed: dict[str, GroupKind] = field(default_factory=dict)

    def __iter__(self) -> Iterator[ObjectLoss]:
        return iter(self.by_key.values())

    def plus(self, others: Iterable[Losses]) -> Losses:
        """Add the others' losses to these, and return them."""
        for other in others:
            self.by_key |= {key: loss for key, loss in other.by_key.items() if key not in self.by_key}
            self.undescribed |= {name: kind for name, kind in other.undescribed.items() if name not in self.undescribed}
        return self

    @property
    def destroyed(self) -> tuple[Destroyed, ...]:
        return tuple(loss.destroyed for loss in self)


def _store_loss(claim: GroupKind, store: Json, subject: ObjectRef) -> ObjectLoss | None:
    """Return the loss of a volume's or a snapshot's data, unless its policy keeps that."""
    recycled = unstructured.string(store, "spec", "persistentVolumeReclaimPolicy") == "Recycle"
    if not (is_deleted_with(claim, store) or recycled):
        return None
    ref, size = unstructured.ref_of(store, store_kind(claim)), unstructured.string(store, "spec", "capacity", "storage")
    what = f"the data {'on its volume' if subject.group_kind == kinds.PVC else 'in it'}{size and f' ({size})'}"
    handle = unstructured.string(store, "spec", "csi", "volumeHandle") or unstructured.string(
        store, "status", "snapshotHandle"
    )
    return ObjectLoss(Destroyed(subject, what, handle or ref.name), retain_patch(claim), ref)


def _storage_loss(context: Context, record: ObjectRecord) -> ObjectLoss | None:
    kind = record.group_kind
    if not (claim := kind if kind in CLAIMS else _CLAIM_OF.get(kind)):
        return None
    store = store_of(context, record) if kind in CLAIMS else context.get_full(record)
    if store is Missing.UNREADABLE:
        return ObjectLoss(Destroyed(record.ref, "possibly its data, because Limbo cannot read its reclaim policy"))
    return _store_loss(claim, store, record.ref) if store else None


def _cleanup_losses(context: Context, record: ObjectRecord, finalizer: str) -> Iterator[ObjectLoss]:
    for fact in facts_of(Destroys, record.group_kind, finalizer):
        if (loss := fact.about(context, record)) is Missing.UNREADABLE:
            unread = Destroyed(record.ref, "possibly data, because Limbo cannot read its deletion policy")
            yield ObjectLoss(unread, None, None, True, fact.recovery, fact.uninstall)
        elif loss:
            destroyed = Destroyed(record.ref, loss.what, loss.external_id)
            yield ObjectLoss(destroyed, loss.switch, record.ref, True, fact.recovery, fact.uninstall)


def _is_described(context: Context, record: ObjectRecord, finalizer: str) -> bool:
    entry = context.catalog.lookup(finalizer, record.group_kind)
    declared = any(facts_of(fact, record.group_kind, finalizer) for fact in (Destroys, Deletes, UsedBy))
    storage = record.group_kind in (*CLAIMS, *_CLAIM_OF, kinds.ATTACHMENT) and entry is not None
    return (
        declared
        or storage
        or bool(entry and entry.risk == "low")
        or is_control_plane_finalizer(context, record, finalizer)
    )


def losses_in(context: Context, records: Iterable[ObjectRecord]) -> Losses:
    """Return what the deletion of exactly these objects destroys. A claim is named in preference to its volume."""
    found = Losses()
    for record in sorted(records, key=lambda record: (record.group_kind in _CLAIM_OF, *sort_key(record))):
        losses = [_storage_loss(context, record)]
        for finalizer in record.finalizers:
            losses += _cleanup_losses(context, record, finalizer)
            if not _is_described(context, record, finalizer):
                found.undescribed.setdefault(finalizer, record.group_kind)
        for loss in filter(None, losses):
            found.by_key.setdefault(loss.key, loss)
    return found


def deleted_with(
    context: Context, roots: Iterable[ObjectRecord], not_begun: bool = False, switched: bool = False
) -> Mapping[str, ObjectRecord]:
    """Return the objects, and all that are deleted with them.

    `not_begun` leaves out those that are already Terminating. `switched` assumes that every switch is set to keep.
    """
    return _follow(context, roots, not_begun, switched)[0]


def _follow(
    context: Context, roots: Iterable[ObjectRecord], not_begun: bool, switched: bool, max_depth: int | None = None
) -> tuple[dict[str, ObjectRecord], list[ObjectRecord]]:
    """As `deleted_with`. Also return the objects at `max_depth`, which were not followed further."""
    found, last = {root.uid: root for root in roots}, []
    queue = [(root, 0) for root in found.values()]
    while queue:
        record, depth = queue.pop()
        if depth == max_depth:
            last.append(record)
            continue
        # The garbage collector keeps a dependent while any of its owners exists.
        collected = (
            dependent
            for dependent in _dependents(context, record)
            if not any(_stays(context, owner, found) for owner in dependent.owners if owner.uid != record.uid)
        )
        for other in (*collected, *(_despite_switches if switched else goes_with)(context, record)):
            if other.uid not in found and not (not_begun and other.deletion_timestamp):
                found[other.uid] = other
                queue.append((other, depth + 1))
    return found, last


def _dependents(context: Context, record: ObjectRecord) -> Sequence[ObjectRecord]:
    return () if ORPHAN in record.finalizers else context.records(owner=record.uid)


def _despite_switches(context: Context, record: ObjectRecord) -> Iterator[ObjectRecord]:
    """As `goes_with`, if every switch is set to keep."""
    active = (
        name for name in record.finalizers if not any(loss.switch for loss in _cleanup_losses(context, record, name))
    )
    yield from (other for other in goes_with(context, record) if other.deletion_timestamp)
    rest = goes_with(context, replace(record, finalizers=tuple(active)))
    yield from (other for other in rest if other.group_kind not in _CLAIM_OF)


def _deep_losses(context: Context, start: ObjectRecord) -> Losses | None:
    """Return what may be lost with an object, even if another owner would keep some of it. None for a cycle."""

    def children(record: ObjectRecord) -> Iterable[ObjectRecord]:
        return (*_dependents(context, record), *goes_with(context, record))

    def combine(record: ObjectRecord, below: list[Losses]) -> Losses:
        context.depend_on(record)
        return losses_in(context, [record]).plus(below)

    return fold(context, start, lambda record: ("deep losses", record.uid), children, combine)


def _stays(context: Context, owner: OwnerReference, deleted: Mapping[str, ObjectRecord]) -> bool:
    existing = context.records(owner.group_kind, uid=owner.uid)
    return owner.uid not in deleted and any(not record.deletion_timestamp for record in existing)


def losses_of(context: Context, record: ObjectRecord, not_begun: bool = False, skipping: str | None = None) -> Losses:
    """Return what is destroyed if the object's deletion finishes, without the cleanup of the finalizer `skipping`."""

    def find() -> Losses:
        context.depend_on(record)
        root = replace(record, finalizers=tuple(name for name in record.finalizers if name != skipping))
        near, last = _follow(context, [root], not_begun, False, None if not_begun else MAX_DEPTH)
        deep = [_deep_losses(context, other) for other in last]
        if None in deep:
            near, deep = _follow(context, [root], not_begun, False)[0], []
        found = losses_in(context, near.values()).plus(filter(None, deep))
        if skipping in _DELETES_DISK:
            found.by_key.pop(record.uid, None)
        return found

    return context.memoize(("losses", record.uid, not_begun, skipping), find)


@memoized
def terminating_with_losses(context: Context) -> list[ObjectRecord]:
    """Return the Terminating objects that would destroy something, apart from what other Terminating objects would."""
    owners = {owner.uid for claim in context.records(kinds.PVC) for owner in claim.owners}

    def may_destroy(record: ObjectRecord) -> bool:
        kind = record.group_kind
        declared = (facts_of(fact, kind, finalizer) for finalizer in record.finalizers for fact in (Destroys, Deletes))
        return kind in (*CLAIMS, *_CLAIM_OF, kinds.NAMESPACE, kinds.CRD) or record.uid in owners or any(declared)

    return [record for record in context.deleting() if may_destroy(record) and losses_of(context, record, True).by_key]
