"""Runs the rules on one Terminating object, and drops the causes that are only symptoms of another."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from limbo.diagnosis.core import text
from limbo.diagnosis.core.causes import CauseCode, Trait
from limbo.diagnosis.core.context import Context, Missing
from limbo.diagnosis.core.dependencies import full_keys
from limbo.diagnosis.core.model import Cause, Evidence, Relation
from limbo.diagnosis.core.results import Blocker, ObjectAnalysis, RuleResult, WaitsFor
from limbo.diagnosis.rules import admission, control_plane, garbage_collector, pod, registry
from limbo.diagnosis.rules.controllers.pending_finalizer import is_control_plane_finalizer
from limbo.diagnosis.rules.controllers.status import controller_blockers
from limbo.diagnosis.rules.links import linked_results
from limbo.diagnosis.rules.mutation import suspect_mutations
from limbo.diagnosis.status.reported_errors import FAILURE, warning_events
from limbo.records import ObjectRecord

# Parts of the API server's admission and conversion errors, as a controller repeats them in its own.
_WRITE_ERRORS = (
    "admission webhook",
    "calling webhook",
    "ValidatingAdmissionPolicy",
    "conversion webhook",
    'namespaces "',
)


def analyze(context: Context, record: ObjectRecord) -> ObjectAnalysis:
    """Return what blocks this object itself, and which other deletions it waits for."""
    return context.memoize(("analysis", record.uid), lambda: _analyze(context, record))


def keep_analysis(context: Context, record: ObjectRecord) -> None:
    """Keep the analysis that was just made, and free what was read for it. This is for one of thousands."""
    context.cache.pin(("analysis", record.uid))
    context.cache.trim()


def _analyze(context: Context, record: ObjectRecord) -> ObjectAnalysis:
    analysis = ObjectAnalysis(record)
    context.dependencies.reads.update(full_keys(record.group_kind, record.namespace, record.name))
    for rule in registry.object_rule:
        analysis.add(rule(context, record))
    if analysis.until:
        return analysis
    for finalizer in dict.fromkeys(record.finalizers):
        analysis.add(_finalizer_results(context, record, finalizer))
    if record.finalizers:
        analysis.add(registry.write_blockers(context, record, admission.UPDATE))
        # A controller may report a denial only in the object's status, or in its log.
        if said := [piece for one in analysis.blockers for piece in one.cause.evidence if _is_write_error(piece.quote)]:
            analysis.add(admission.admission_blockers(context, record, admission.UPDATE, said))
    if not (analysis.blockers or analysis.waits_for):
        evidence = Evidence("It has a deletionTimestamp and no finalizers.", record.deletion_timestamp)
        analysis.blockers.append(control_plane.unexplained(context, record, None, "nothing blocks it", [evidence]))
    analysis.blockers = _without_symptoms(record, analysis.blockers)
    _follow_dependents(context, analysis)
    suspect_mutations(context, analysis)
    return analysis


def _finalizer_results(context: Context, record: ObjectRecord, finalizer: str) -> Iterable[RuleResult]:
    if rule := registry.rule_for(finalizer):
        return rule(context, record)
    linked = linked_results(context, record, finalizer)
    if not is_control_plane_finalizer(context, record, finalizer):
        return _with_controller(context, record, finalizer, linked)
    if linked is Missing.UNREADABLE:
        although = "none of the objects that Limbo can read uses it"
        return [control_plane.unexplained(context, record, finalizer, although, (), awaiting_control_plane=False)]
    if linked or pod.is_stopping(record):
        return linked or ()
    although = f"Limbo found nothing that stops Kubernetes from removing `{finalizer}`"
    warnings = warning_events(context, record) or ()
    return control_plane.waits_for_kubernetes(context, record, finalizer, although, *warnings)


def _with_controller(
    context: Context, record: ObjectRecord, finalizer: str, linked: list[RuleResult] | Missing
) -> list[RuleResult]:
    """Add the controller's own causes. While other objects explain the delay, it is blamed only if it cannot act."""
    blockers = [result for result in linked or () if isinstance(result, Blocker)]
    if any(blocker.cause.code is CauseCode.FINALIZER_UNHANDLED for blocker in blockers):
        return [*blockers]
    own = controller_blockers(context, record, finalizer, waiting=bool(linked))
    refusals = [
        (one.removal.refused, one.removal.overridable) for one in blockers if one.removal and one.removal.refused
    ]
    if linked is Missing.UNREADABLE:
        refusals = [("The evidence is incomplete: Limbo cannot read everything that this finalizer waits for.", False)]
        own = [
            one.as_guess() if isinstance(one, Blocker) and one.cause.code is CauseCode.CLEANUP_FAILING else one
            for one in own
        ]
    if refusals:
        own = [one.refusing_removal(*refusals[0]) if isinstance(one, Blocker) else one for one in own]
    return [*(linked or ()), *own]


def _may_be_waiting(blocker: Blocker) -> bool:
    """Return True if the controller is silent, or says only that it waits."""
    return bool(blocker.counts_from) and blocker.cause.code in (CauseCode.CONTROLLER_SILENT, CauseCode.CLEANUP_FAILING)


def _follow_dependents(context: Context, analysis: ObjectAnalysis) -> None:
    """Follow the Terminating dependents of an object whose controller reports no error. It may be waiting for them."""
    record = analysis.record
    waiting = list(filter(_may_be_waiting, analysis.blockers))
    if not waiting or not (dependents := garbage_collector.awaited_dependents(context, record)):
        return
    analysis.add(WaitsFor(Relation.OWNS, dependent, finalizer=waiting[0].cause.finalizer) for dependent in dependents)
    analysis.blockers = [blocker for blocker in analysis.blockers if blocker not in waiting]
    if not any(garbage_collector.deleted_by_operator(context, record, dependent) for dependent in dependents):
        refs = tuple(dependent.ref for dependent in dependents)
        names = text.joined(list(map(text.named, refs)), 3)
        hint = f"The controller may only be waiting for its Terminating dependents: {names}."
        analysis.blockers += [one.with_evidence(Evidence(hint, about=record.ref, mentions=refs[:3])) for one in waiting]


def _is_write_error(quote: str) -> bool:
    return any(error in quote for error in _WRITE_ERRORS)


def _is_symptom_of_rejected_writes(cause: Cause) -> bool:
    """Return True for silence, and for a controller that reports only that its write was rejected."""
    quotes = [piece.quote for piece in cause.evidence if piece.quote]
    repeats = any(map(_is_write_error, quotes)) and all(_is_write_error(one) for one in quotes if FAILURE.search(one))
    return cause.code.has(Trait.TRANSIENT) or (cause.code is CauseCode.CLEANUP_FAILING and repeats)


def _behind_rejected_writes(main: Blocker, blockers: list[Blocker]) -> list[Blocker]:
    """While the API server rejects updates, the controller cannot remove its finalizer, and neither can anyone else."""
    refused = f"The API server rejects updates to this object ({main.cause.code}), and would reject this one too."
    kept, main_removal = [], None
    for blocker in (blocker for blocker in blockers if blocker is not main):
        if _is_symptom_of_rejected_writes(blocker.cause):
            main_removal = main_removal or blocker.refusing_removal(refused).removal
        else:
            kept.append(blocker.refusing_removal(refused))
    return [replace(main, removal=main_removal), *kept]


def _without_symptoms(record: ObjectRecord, blockers: list[Blocker]) -> list[Blocker]:
    if rejecting := [blocker for blocker in blockers if blocker.blocks_writes]:
        blockers = _behind_rejected_writes(min(rejecting, key=lambda blocker: blocker.cause.code.precedence), blockers)
    elif pod.is_stopping(record):
        # It is normal for a controller to wait until the pod has stopped.
        blockers = [blocker for blocker in blockers if not _may_be_waiting(blocker)]
    # Several finalizers of one volume all wait for its claim, which is one cause.
    distinct: dict[object, Blocker] = {}
    for blocker in blockers:
        cause = blocker.cause
        distinct.setdefault((cause.incident, None if cause.code is CauseCode.IN_USE else cause.finalizer), blocker)
    return list(distinct.values())
