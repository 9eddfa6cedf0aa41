"""Owners that wait for the garbage collector: in a foreground deletion, or while it orphans their dependents."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import timedelta

from limbo.config.durations import say_duration
from limbo.diagnosis.attribution.scoring import attribute
from limbo.diagnosis.attribution.signals import AttributionQuery
from limbo.diagnosis.core import text
from limbo.diagnosis.core.causes import CauseCode
from limbo.diagnosis.core.context import Context
from limbo.diagnosis.core.kubectl import kind_word, kubectl, on
from limbo.diagnosis.core.model import Confidence, Edge, Evidence, Relation
from limbo.diagnosis.core.results import Blocker, RuleResult, WaitsFor, counts_from, new_cause
from limbo.diagnosis.rules import admission, apiservice, control_plane
from limbo.diagnosis.rules.registry import finalizer_rule
from limbo.diagnosis.status.enclosing_deletions import FOREGROUND, ancestors, crd_of, may_be_own_ancestor, namespace_of
from limbo.records import GroupKind, ObjectRecord

ORPHAN = "orphan"
# Timestamps are whole seconds, and a reconcile that was already running may still create one dependent.
IN_FLIGHT = timedelta(seconds=1)
# A recreate loop that has created nothing for this long has ended.
LOOP_ENDED = timedelta(minutes=2)


def blocks_owner(dependent: ObjectRecord, owner: ObjectRecord) -> bool:
    """The garbage collector treats a reference across namespaces as one to an owner that does not exist."""
    same_namespace = owner.namespace in (None, dependent.namespace)
    return same_namespace and any(ref.uid == owner.uid and ref.block_owner_deletion for ref in dependent.owners)


@finalizer_rule(FOREGROUND)
def foreground_deletion(context: Context, owner: ObjectRecord) -> list[RuleResult]:
    dependents = [record for record in context.records(owner=owner.uid) if blocks_owner(record, owner)]
    results: list[RuleResult] = [WaitsFor(Relation.OWNS, record) for record in dependents if record.deletion_timestamp]
    not_deleting = [record for record in dependents if not record.deletion_timestamp]
    if loop := list(_recreate_loop(context, owner, dependents)):
        return [*results, *loop]
    results += _cycle(context, owner)
    results += admission.rejected_deletes(context, not_deleting, Relation.OWNS)
    for kind in sorted({record.group_kind for record in not_deleting}):
        results += apiservice.conversion_failing(context, owner, kind)
    if results:
        return [*results, *control_plane.manager_down(context, owner, FOREGROUND)]
    although = "no dependent blocks it"
    if unreadable := context.unreadable_kinds(owner.namespace):
        context.note_unchecked(f"Dependents among {text.backticked(unreadable, 8)}: Limbo cannot read them.")
        although = "no dependent that Limbo can read blocks it"
    if not_deleting:
        although = f"nothing blocks the deletion of its {text.counted(len(not_deleting), 'dependent')}"
        results.append(Edge(owner.ref, not_deleting[0].ref, Relation.OWNS, len(not_deleting)))
    return [*results, *control_plane.waits_for_kubernetes(context, owner, FOREGROUND, although)]


@finalizer_rule(ORPHAN)
def orphan_deletion(context: Context, owner: ObjectRecord) -> list[RuleResult]:
    """The garbage collector must update each dependent to remove its owner reference."""
    dependents = context.records(owner=owner.uid)
    rejected: dict[GroupKind, RuleResult] = {}
    for dependent in (record for record in dependents if record.group_kind not in rejected):
        if results := tuple(admission.admission_blockers(context, dependent, admission.UPDATE)):
            rejected[dependent.group_kind] = WaitsFor(Relation.MUST_ORPHAN, dependent, results)
    return list(rejected.values()) or [
        *(Edge(owner.ref, record.ref, Relation.MUST_ORPHAN, len(dependents)) for record in dependents[:1]),
        *control_plane.waits_for_kubernetes(context, owner, ORPHAN, "nothing blocks the orphaning of its dependents"),
    ]


def awaited_dependents(context: Context, owner: ObjectRecord) -> list[ObjectRecord]:
    """Return the Terminating dependents that an operator may be waiting for during a background deletion."""
    requested, background = owner.deletion_requested_at, {FOREGROUND, ORPHAN}.isdisjoint(owner.finalizers)
    if not requested or not background or not context.deadline_passed(counts_from(context, owner)):
        return []
    # Dependents that were created later belong to the cleanup, which may keep creating and deleting them.
    older = (obj for obj in context.records(owner=owner.uid) if obj.created <= requested + IN_FLIGHT)
    found = [record for record in older if record.deletion_timestamp and owner.namespace in (None, record.namespace)]
    above = ancestors(context, owner) if found and may_be_own_ancestor(context, owner) else {}
    return [record for record in found if record.uid not in above]


def deleted_by_operator(context: Context, owner: ObjectRecord, dependent: ObjectRecord) -> bool:
    """Return True if the dependent was deleted after its owner, and not along with its namespace or CRD."""
    enclosing = (namespace_of(context, dependent.namespace), crd_of(context, dependent.group_kind))
    first, then = owner.deletion_requested_at, dependent.deletion_requested_at
    return bool(first and then and then >= first) and not any(obj and obj.deletion_timestamp for obj in enclosing)


def _cycle_members(context: Context, start: ObjectRecord) -> list[ObjectRecord]:
    """Search upwards first, because an object has few owners and may have thousands of dependents."""
    blocked_by: dict[str, list[ObjectRecord]] = defaultdict(list)
    queue = [start]
    while queue:
        record = queue.pop()
        for owner in (owner for ref in record.owners for owner in context.records(ref.group_kind, uid=ref.uid)):
            if owner.deletion_timestamp and FOREGROUND in owner.finalizers and blocks_owner(record, owner):
                if owner.uid not in blocked_by and owner.uid != start.uid:
                    queue.append(owner)
                blocked_by[owner.uid].append(record)
    members: dict[str, ObjectRecord] = {}
    queue = [start]
    while queue:
        new = [record for record in blocked_by[queue.pop().uid] if record.uid not in members]
        members.update((record.uid, record) for record in new)
        queue += new
    return sorted(members.values(), key=lambda record: (record.kind, record.name, record.uid))


def _cycle(context: Context, owner: ObjectRecord) -> Iterator[Blocker]:
    if not may_be_own_ancestor(context, owner) or not (members := _cycle_members(context, owner)):
        return
    names = text.joined([text.named(member.ref) for member in members], 3)
    reason = f"{names} {'own each other' if len(members) > 1 else 'owns itself'}"
    cause = new_cause(
        CauseCode.OWNERSHIP_CYCLE,
        owner.ref,
        Confidence.CERTAIN,
        finalizer=FOREGROUND,
        summary=f"The foreground deletion of {text.named(owner.ref)} cannot finish, because {reason}.",
        reason=reason,
        advice="Switch one of them to a background deletion.",
        evidence=(
            Evidence(
                f"{text.named(member.ref)} is in a foreground deletion, and blocks the deletion of its owner.",
                member.deletion_requested_at,
                on("get", member.ref, "-o", "jsonpath={.metadata.ownerReferences}"),
                member.ref,
            )
            for member in members[:4]
        ),
        group_by=members[0].uid,
    )
    yield Blocker(cause)


def _recreated(context: Context, owner: ObjectRecord, dependents: Sequence[ObjectRecord]) -> list[ObjectRecord]:
    """Return the dependents that were created after the deletion began, oldest first, if they form a live loop."""
    if not (requested := owner.deletion_requested_at):
        return []
    deleted = (gone.record for gone in context.deleted(owner=owner.uid) if blocks_owner(gone.record, owner))
    by_uid = {record.uid: record for record in (*deleted, *dependents) if record.created > requested + IN_FLIGHT}
    new = sorted(by_uid.values(), key=lambda record: (record.created, record.uid))
    if not new or not dependents or context.deadline_passed(new[-1].created + LOOP_ENDED + new[-1].grace_period):
        return []
    # A single dependent that was created right away is more likely a cleanup Job.
    return new if len(new) > 1 or new[0].created >= counts_from(context, owner) else []


def _recreate_loop(context: Context, owner: ObjectRecord, dependents: Sequence[ObjectRecord]) -> Iterator[RuleResult]:
    if not (new := _recreated(context, owner, dependents)):
        return
    newest, span = new[-1], new[-1].created - new[0].created
    attribution = attribute(context, AttributionQuery(owner.group_kind, "", newest.creator, owner.ref.scope))
    creator = attribution.candidate
    culprit = creator.workload.ref if creator and creator.workload and not creator.gone else None
    who, pace = f"`{culprit.name}`" if culprit else "its controller", ""
    if span:
        rate = len(new) / span.total_seconds()
        pace = f", about {rate:.0f} a second" if rate >= 1.5 else f", one every {say_duration(span / (len(new) - 1))}"
    counts = Counter(record.kind for record in new)
    tally = text.joined([text.counted(count, kind) for kind, count in sorted(counts.items())])
    watch = kubectl("get", kind_word(newest.group_kind), "--watch", namespace=newest.namespace)
    cause = new_cause(
        CauseCode.RECREATE_LOOP,
        owner.ref,
        Confidence.LIKELY if len(new) > 1 else Confidence.GUESS,
        finalizer=FOREGROUND,
        culprit=culprit,
        summary=f"{text.named(owner.ref)} waits for its dependents to be deleted, but "
        f"{who} keeps recreating them: at least {len(new):,} so far{pace}.",
        reason=f"{text.qualified(culprit) if culprit else 'a controller'} keeps recreating dependents",
        advice="Switch to a background deletion.",
        evidence=(
            Evidence(f"At least {tally} were created after its deletion began{pace}.", new[0].created, watch),
            Evidence(f"The newest is {text.named(newest.ref)}.", newest.created, about=newest.ref),
            *(attribution.evidence if culprit else ()),
        ),
        group_by=culprit or str(owner.group_kind),
    )
    yield Blocker(cause)
    if culprit:
        yield Edge(owner.ref, culprit, Relation.RECREATED_BY)
