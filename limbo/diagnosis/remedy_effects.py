"""Adds to a remedy what else it causes: the other deletions that it finishes, and the data that is destroyed."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from itertools import chain, islice
from typing import Concatenate, ParamSpec, TypeVar

from msgspec.structs import replace

from limbo import kinds
from limbo.diagnosis.chain import walk
from limbo.diagnosis.core import text
from limbo.diagnosis.core.causes import CauseCode
from limbo.diagnosis.core.context import Context, memoized, sort_key
from limbo.diagnosis.core.dependencies import OTHER_DELETIONS, waiting_key, without_any_kind
from limbo.diagnosis.core.folding import MAX_DEPTH
from limbo.diagnosis.core.model import MANUAL, Destroyed, Diagnosis, Remedy, Risk
from limbo.diagnosis.core.results import Blocker, ObjectLoss
from limbo.diagnosis.dispatch import analyze
from limbo.diagnosis.losses import Losses, deleted_with, losses_in, losses_of, terminating_with_losses
from limbo.diagnosis.remedies.base import remedy_types
from limbo.diagnosis.remedies.nodes.taint_node import TaintNode
from limbo.diagnosis.rules.controllers.pending_finalizer import attribution_of
from limbo.diagnosis.status.enclosing_deletions import crd_of
from limbo.records import ObjectRecord, ObjectRef

T = TypeVar("T")
P = ParamSpec("P")

MAX_RELEASES_LISTED = 10
# Every finding of an incident stores this list, so it must not grow with the incident.
MAX_DESTROYED_LISTED = 50


def _about_other_deletions(function: Callable[Concatenate[Context, P], T]) -> Callable[Concatenate[Context, P], T]:
    """Cache a result that depends on OTHER_DELETIONS alone.

    What it reads, and what it cannot read, is about other objects. Their own findings depend on that and report it.
    """

    def detached(context: Context, /, *args: P.args, **kwargs: P.kwargs) -> T:
        context.dependencies.reads.add(OTHER_DELETIONS)
        with context.tracing():
            return function(context, *args, **kwargs)

    return memoized(detached)


@_about_other_deletions
def _by_controller(context: Context) -> dict[str, dict[str, ObjectRecord]]:
    """Return the deletions that wait for each controller, by the UID of its workload and then by their own."""
    found: dict[str, dict[str, ObjectRecord]] = {}
    for record in context.deleting():
        for finalizer in record.finalizers:
            candidate = attribution_of(context, record, finalizer).candidate
            if candidate and candidate.workload:
                waiting, definition = found.setdefault(candidate.workload.uid, {}), crd_of(context, record.group_kind)
                waiting.update((obj.uid, obj) for obj in (definition, record) if obj and obj.deletion_timestamp)
    return found


@_about_other_deletions
def _released_by(context: Context, workload: ObjectRef) -> dict[str, ObjectRef]:
    """Return the deletions that finish once the controller works, because nothing else blocks them."""
    waiting, cured = _by_controller(context).get(workload.uid, {}), {}
    for uid, record in waiting.items():
        with context.tracing():
            analysis = analyze(context, record)
        context.cache.trim()
        if all(_is_cured_with(blocker, workload) for blocker in analysis.blockers):
            cured[uid] = [link.record.uid for link in analysis.waits_for]
    order, released = TopologicalSorter(cured), dict[str, ObjectRef]()
    with suppress(CycleError):  # it still yields all that do not wait for the cycle
        order.prepare()
    while ready := [uid for uid in order.get_ready() if uid in cured]:
        released |= {uid: waiting[uid].ref for uid in sorted(ready, key=lambda uid: sort_key(waiting[uid]))}
        order.done(*ready)
    return released


def _is_cured_with(blocker: Blocker, workload: ObjectRef) -> bool:
    stopped = blocker.cause.code in (CauseCode.CONTROLLER_DOWN, CauseCode.CONTROLLER_SILENT)
    return (
        (stopped and blocker.cause.culprit == workload) or blocker.backend == workload or blocker.awaiting_control_plane
    )


def with_releases(context: Context, remedy: Remedy, own: Collection[str], min_risk: Risk) -> Remedy:
    """Add the deletions outside this finding that the controller would also work on."""
    context.dependencies.reads.add(waiting_key(remedy.object.uid))
    waiting = _by_controller(context).get(remedy.object.uid, {})
    if not (others := len(waiting) - sum(uid in waiting for uid in own)):
        return remedy
    released, consequence = _released_by(context, remedy.object), remedy.consequence
    sample = tuple(islice((ref for uid, ref in released.items() if uid not in own), MAX_RELEASES_LISTED))
    if count := len(released) - sum(uid in released for uid in own):
        consequence += f" It also finishes {text.counted(count, 'other deletion')}."
    if any(ref.group_kind == kinds.CRD for ref in sample):
        consequence += " That includes a CRD, which is deleted with all its objects."
    if others > count:
        consequence += (
            f" It may also clean up {text.counted(others - count, 'other object')} that something else blocks."
        )
    risk = max(remedy.risk, min_risk, key=list(Risk).index)
    return replace(remedy, risk=risk, releases=sample, releases_count=count, consequence=consequence)


@_about_other_deletions
def _waiting_with_losses(context: Context) -> dict[str, list[ObjectRecord]]:
    """Return the Terminating objects that would destroy something, by each incident and UID that blocks them."""
    found: dict[str, list[ObjectRecord]] = {}
    for record in terminating_with_losses(context):
        keys = set[str]()
        for blocker, at in walk(context, record, MAX_DEPTH).blockers:
            keys.update((blocker.cause.incident, at.uid))
            keys.update(ref.uid for ref in (blocker.cause.culprit, blocker.backend) if ref and ref.uid)
        for key in keys:
            found.setdefault(key, []).append(record)
    return found


def _released_losses(context: Context, key: str) -> Losses:
    """Return what the deletions would destroy that are blocked by this incident, or by the object with this UID."""
    context.dependencies.reads.add(waiting_key(key))
    return _losses_of_waiting(context, key) if key in _waiting_with_losses(context) else Losses()


@_about_other_deletions
def _losses_of_waiting(context: Context, key: str) -> Losses:
    found = Losses()
    for record in _waiting_with_losses(context)[key]:
        found.by_key.update(losses_of(context, record, True).by_key)
    return found


@memoized
def _deleted_by(context: Context, action: str, ref: ObjectRef) -> Mapping[str, ObjectRecord]:
    return deleted_with(context, remedy_types()[action].deletes(context, ref))


@memoized
def _collateral_losses(context: Context, action: str, ref: ObjectRef) -> Losses:
    """Return what is lost with the objects that a write deletes, such as a pod's claim that is already Terminating."""
    deleted = _deleted_by(context, action, ref)
    found = losses_in(context, deleted.values())
    for uid in deleted:
        found.by_key.update(_released_losses(context, uid).by_key)
    return found


def _sources(context: Context, remedy: Remedy, blocker: Blocker, subject: ObjectRecord) -> Iterator[Losses]:
    yield losses_of(context, subject)
    cause, manual = blocker.cause, remedy.action == MANUAL
    if blocker.advises_deleting and manual:
        yield losses_of(context, blocker.advises_deleting)
    # A write to the blocked object releases only what waits for that object. Any other fix cures the whole incident.
    on_object = not manual and remedy.object.uid == cause.at.uid
    keys = [remedy.object.uid] if on_object else [cause.incident, remedy.object.uid]
    yield from (_released_losses(context, key) for key in keys)
    if not manual:
        yield _collateral_losses(context, remedy.action, remedy.object)
    elif cause.code is CauseCode.NODE_LOST:  # its advice has the same taint
        yield _collateral_losses(context, TaintNode.action, remedy.object)


def with_losses(
    context: Context, remedy: Remedy, blocker: Blocker, record: ObjectRecord, subject: ObjectRecord
) -> Remedy:
    """Add what is destroyed if the remedy for `record` works. `subject` is the object of the finding."""
    with context.tracing() as read:
        sources = list(_sources(context, remedy, blocker, subject))
        skipped: dict[str, ObjectLoss] = {}
        if remedy.finalizer and not remedy.in_spec:
            without = losses_of(context, record, skipping=remedy.finalizer).by_key
            skipped = {key: loss for key, loss in losses_of(context, record).by_key.items() if key not in without}
    # A plan is diagnosed again before it is applied, so the page need not follow every change in the cluster.
    context.dependencies.reads |= without_any_kind(read.reads)
    if remedy.abandons and (own := skipped.get(record.uid)):
        left = f"This is left behind: {own.destroyed}."
        remedy = replace(remedy, abandons=f"{remedy.abandons} {left}", consequence=f"{remedy.consequence} {left}")
    largest, *rest = sorted((source.by_key for source in sources), key=len, reverse=True)
    others = {key for keys in rest for key in keys if key not in largest}
    count = len(largest) + len(others) - sum(key in largest or key in others for key in skipped)
    sample: dict[str, Destroyed] = {}
    for loss in (loss for loss in chain(*sources) if loss.key not in skipped):
        if len(sample) == MAX_DESTROYED_LISTED:
            break
        sample.setdefault(loss.key, loss.destroyed)
    sentence, risky = _other_cleanups(context, sources[0], remedy.finalizer)
    return replace(
        remedy,
        risk=Risk.MEDIUM if remedy.risk is Risk.LOW and (count or risky) else remedy.risk,
        consequence=remedy.consequence + sentence,
        destroys=tuple(sample.values()),
        destroys_count=count,
    )


def _other_cleanups(context: Context, losses: Losses, skipped: str | None) -> tuple[str, bool]:
    """Describe the cleanups that no integration declares. Also return whether the catalog calls one high risk."""
    entries = {name: context.catalog.lookup(name, kind) for name, kind in losses.undescribed.items() if name != skipped}
    known = {name: entry for name, entry in entries.items() if entry and entry.guards}
    sentences = [f" The cleanup of `{name}`: {entry.guards}" for name, entry in islice(known.items(), 2)]
    if unknown := [name for name in entries if name not in known]:
        sentences.append(f" The cleanup of {text.backticked(unknown, 3)} is unknown to Limbo, and may delete data.")
    return "".join(sentences), any(entry.risk == "high" for entry in known.values())


@memoized
def _kept_by(context: Context, uid: str) -> set[str]:
    """Return all that stands between an object and the end of its deletion: UIDs, and the keys of incidents."""
    found, kept = {uid}, context.records(uid=uid)
    if kept and not kept[0].deletion_timestamp:
        kept = [other for other in context.deleting() if uid in deleted_with(context, [other], not_begun=True)]
    for waiting in (walk(context, record) for record in kept):
        found.update(waiting.analyses)
        found.update(edge.target.uid for analysis in waiting.analyses.values() for edge in analysis.edges)
        for blocker, _ in waiting.blockers:
            found.update([blocker.cause.incident], (ref.uid for ref in (blocker.cause.culprit, blocker.backend) if ref))
    found.update([owner for owner, waiting in _by_controller(context).items() if not found.isdisjoint(waiting)])
    return found - {""}


def would_release(context: Context, remedy: Remedy, diagnosis: Diagnosis, uid: str) -> bool:
    """Return True if a remedy of this diagnosis would bring the deletion of the object `uid` closer to its end.

    Removing one of several blockers counts, because the others can go away without anyone's action.
    """
    if not remedy_types()[remedy.action].cures:
        return False
    causes = [cause for cause in diagnosis.causes if cause.code == remedy.cause]
    # A write to the blocked object releases only what waits for that object. Any other fix cures the whole incident.
    on_object = remedy.object.uid in (diagnosis.object.uid, *(cause.at.uid for cause in causes))
    changed = [*deleted_with(context, context.records(uid=remedy.object.uid) if remedy.object.uid else ())]
    changed += _deleted_by(context, remedy.action, remedy.object)  # one of them may be a pod that mounts a claim
    return not _kept_by(context, uid).isdisjoint((*changed, *(cause.incident for cause in causes if not on_object)))
