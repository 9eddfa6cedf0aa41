"""Diagnoses an object: walks its chain, picks the causes that count, and ranks the remedies."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Hashable, Iterable
from datetime import datetime

from msgspec.structs import replace

from limbo.config.schema import Config
from limbo.diagnosis.chain import Chain, edges, walk
from limbo.diagnosis.core import text
from limbo.diagnosis.core.causes import CauseCode
from limbo.diagnosis.core.context import Context, sort_key
from limbo.diagnosis.core.dependencies import Dependencies, full_keys
from limbo.diagnosis.core.folding import MAX_DEPTH
from limbo.diagnosis.core.model import Cause, Confidence, Controller, ControllerStatus, Diagnosis, Evidence, State
from limbo.diagnosis.core.reader import ClusterReader
from limbo.diagnosis.core.results import Blocker
from limbo.diagnosis.dispatch import keep_analysis
from limbo.diagnosis.remedy_ranking import rank_remedies
from limbo.diagnosis.rules.control_plane import CONTROL_PLANE_BACKOFF, unexplained
from limbo.diagnosis.rules.controllers.pending_finalizer import PendingFinalizer, is_control_plane_finalizer
from limbo.diagnosis.rules.leftovers import leftover
from limbo.records import ObjectRecord

# A namespace can contain a thousand claims, each in use by a different pod. Each also has a finding of its own.
MOST_CAUSES = 25


class Engine:
    """Caches every read, so it sees one moment of the cluster until its `context` is advanced."""

    def __init__(self, source: ClusterReader | Context, config: Config | None = None) -> None:
        self.context = source if isinstance(source, Context) else Context(source, config or Config())
        self.catalog = self.context.catalog

    def diagnose_all(self, namespace: str | None = None) -> list[Diagnosis]:
        records = {
            record.uid: record for record in self.context.cluster.candidates() if namespace in (None, record.ref.scope)
        }
        found = []
        for record in sorted(records.values(), key=sort_key):
            found.append(self.diagnose(record))
            keep_analysis(self.context, record)  # its owner or namespace may come later
        return list(filter(None, found))

    def diagnose(self, record: ObjectRecord) -> Diagnosis | None:
        """Return None if the object is neither Terminating nor left over."""
        return self.diagnose_with_dependencies(record)[0]

    def diagnose_with_dependencies(
        self, record: ObjectRecord, cleared: datetime | None = None
    ) -> tuple[Diagnosis | None, Dependencies]:
        """Also return what the diagnosis depends on. `cleared` is when the object's last blocker disappeared."""
        self.context.cache.trim()
        with self.context.tracing() as dependencies:
            dependencies.reads.update(full_keys(record.group_kind, record.namespace, record.name))
            found = self._terminating(record, cleared) if record.deletion_timestamp else self._left_over(record)
        if found and found.state is not State.DELETING:
            found = replace(found, unchecked=tuple(sorted(dependencies.unchecked, key=str)))
        return found, dependencies

    def failed(self, record: ObjectRecord) -> Diagnosis | None:
        """Return a diagnosis for an object on which `diagnose` raised. A bug must not hide that it is stuck."""
        if not (start := record.deletion_timestamp):
            return None
        bug = Evidence("Limbo failed while diagnosing it. That is a bug in Limbo, and its log has the error.")
        blocker = unexplained(self.context, record, None, "its deletion was requested", [bug], False)
        overdue = self.context.now >= start + self.context.threshold(record).warning
        found = self._with_one_cause(record, blocker, State.STUCK if overdue else State.DELETING, start)
        return replace(found, since=record.deletion_requested_at or start)

    def controller(self, record: ObjectRecord, finalizer: str) -> Controller:
        """Return a finalizer's controller and its status. The object need not be Terminating."""
        if is_control_plane_finalizer(self.context, record, finalizer):
            return Controller(None, ControllerStatus.CONTROL_PLANE, Confidence.CERTAIN)
        return PendingFinalizer(self.context, record, finalizer).controller

    def _left_over(self, record: ObjectRecord) -> Diagnosis | None:
        found = leftover(self.context, record)
        if not found or not self.context.deadline_passed(found.since + self.context.threshold(record).warning):
            return None
        return self._with_one_cause(record, found.blocker, State.LEFTOVER, found.since)

    def _with_one_cause(self, record: ObjectRecord, blocker: Blocker, state: State, since: datetime) -> Diagnosis:
        threshold = self.context.threshold(record)
        return Diagnosis(
            object=record.ref,
            state=state,
            since=since,
            stuck_at=since + threshold.warning,
            critical_at=since + threshold.critical,
            summary=blocker.cause.summary,
            finalizers=record.finalizers,
            causes=(blocker.cause,),
            remedies=rank_remedies(self.context, record, [(blocker, record)], (), state is State.LEFTOVER),
        )

    def _terminating(self, record: ObjectRecord, cleared: datetime | None) -> Diagnosis:
        context, chain = self.context, walk(self.context, record, MAX_DEPTH)
        start, threshold = record.deletion_timestamp or record.created, context.threshold(record)
        stuck_at = start + threshold.warning
        definite = [(blocker, at) for blocker, at in chain.blockers if not blocker.counts_from]
        inferred = [
            (_counts_from(blocker, cleared), blocker, at) for blocker, at in chain.blockers if blocker.counts_from
        ]
        only_kubernetes = not chain.until and all(blocker.awaiting_control_plane for blocker, _ in chain.blockers)
        # While anything else blocks the deletion, it is normal for Kubernetes' own controllers to do nothing.
        if not only_kubernetes:
            inferred = [(when, blocker, at) for when, blocker, at in inferred if not blocker.awaiting_control_plane]
        if not definite:
            after_grace = (chain.until or start) + threshold.warning
            stuck_at = max(stuck_at, min((when for when, _, _ in inferred), default=after_grace))
        stuck = context.deadline_passed(stuck_at)
        counting = ((blocker, at) for when, blocker, at in inferred if stuck and context.deadline_passed(when))
        blockers = _merged([*definite, *counting])
        causes = tuple(blocker.cause for blocker, _ in blockers)
        return Diagnosis(
            object=record.ref,
            state=State.STUCK if stuck else State.DELETING,
            since=record.deletion_requested_at or start,
            stuck_at=stuck_at,
            critical_at=stuck_at + threshold.critical - threshold.warning,
            summary=_summary(record, chain, causes),
            waiting_until=None if causes else chain.until,
            unhindered=only_kubernetes,
            finalizers=record.finalizers,
            chain=edges(chain, {cause.at.uid for cause in causes}),
            causes=causes,
            remedies=rank_remedies(context, record, blockers, chain.analyses, stuck),
        )


def _counts_from(blocker: Blocker, cleared: datetime | None) -> datetime:
    assert blocker.counts_from
    backing_off = cleared and blocker.awaiting_control_plane and cleared + CONTROL_PLANE_BACKOFF
    return max(blocker.counts_from, backing_off or blocker.counts_from)


def _merged(blockers: Iterable[tuple[Blocker, ObjectRecord]]) -> list[tuple[Blocker, ObjectRecord]]:
    """Keep one blocker for each incident, kind and finalizer. The nearest object stands for the rest."""
    groups: dict[Hashable, list[tuple[Blocker, ObjectRecord]]] = {}
    for blocker, record in blockers:
        cause = blocker.cause
        detail = () if cause.code is CauseCode.OWNERSHIP_CYCLE else (cause.at.group_kind, cause.finalizer)
        groups.setdefault((cause.incident, *detail), []).append((blocker, record))
    # Every code is listed once before any is listed twice, so that the limit hides no kind of cause.
    seen, ranked = Counter[CauseCode](), []
    for (blocker, record), *rest in groups.values():
        seen[blocker.cause.code] += 1
        counted = dataclasses.replace(blocker, cause=replace(blocker.cause, count=1 + len(rest))) if rest else blocker
        ranked.append((seen[blocker.cause.code], counted, record))
    kept = sorted(ranked, key=lambda row: row[0])[:MOST_CAUSES]
    return sorted(((blocker, record) for _, blocker, record in kept), key=lambda pair: pair[0].cause.code.precedence)


def _summary(record: ObjectRecord, chain: Chain, causes: tuple[Cause, ...]) -> str:
    subject = text.named(record.ref)
    if causes:
        first = causes[0]
        if first.at.uid == record.uid:
            return first.summary
        blocked = text.counted(first.count, first.at.kind) if first.count > 1 else text.named(first.at)
        return f"{subject} waits for {blocked}, because {first.reason}."
    if chain.until:
        whose = "its" if chain.analyses[record.uid].until else "a pod's"
        return f"{subject} waits for {whose} grace period to end."
    if len(chain.analyses) > 1:
        count = len(chain.analyses) - 1 + max((rest.levels - 1 for rest in chain.summarised.values()), default=0)
        return f"{subject} waits for {text.counted(count, 'other deletion')}."
    if not (active := [blocker.cause for blocker, _ in chain.blockers if not blocker.awaiting_control_plane]):
        return f"Nothing blocks {subject}. Kubernetes has not finished deleting it yet."
    finalizers = [cause.finalizer for cause in active if cause.finalizer]
    return f"{subject} waits for {text.backticked(finalizers)}." if finalizers else f"{subject} is stopping."
