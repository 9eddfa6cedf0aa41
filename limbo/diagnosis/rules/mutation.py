"""A mutating webhook that makes every update invalid, by changing a field that is immutable.

The API server's error does not name the webhook, and Kubernetes' own controllers report it only in their logs.
"""

from __future__ import annotations

import re
from dataclasses import replace

from limbo import kinds
from limbo.diagnosis.core import text, unstructured
from limbo.diagnosis.core.causes import CauseCode
from limbo.diagnosis.core.context import Context
from limbo.diagnosis.core.kubectl import on, show
from limbo.diagnosis.core.model import Confidence, Edge, Evidence, EvidenceSource, Relation
from limbo.diagnosis.core.results import Blocker, ObjectAnalysis, Rejection, new_cause
from limbo.diagnosis.remedies.manual import manual
from limbo.diagnosis.remedies.webhooks.conditions import hooks_called
from limbo.diagnosis.rules import admission
from limbo.diagnosis.status.admission_match import AdmissionHook
from limbo.records import GroupKind, ObjectRecord

# Most of the spec of these kinds is immutable, so almost any mutation of an existing object is rejected.
_IMMUTABLE = (kinds.POD, GroupKind("batch", "Job"), kinds.PVC, kinds.PV)
_INVALID = re.compile(r'(?<![\w.-])(\w+)(?:\.[\w.-]+)? "([^"]+)" is invalid')
_CHANGED = re.compile(
    r"immutable|may not (be )?(change|add|remove|update)|cannot (be )?(change|update|modif)|updates to"
    # An error about an immutable struct prints all of it, so the reason at its end is often cut off.
    r"|Invalid value: &?[\w.]*\{.*…$"
)


def _has_no_other_reason(blocker: Blocker) -> bool:
    silent = blocker.cause.code is CauseCode.CONTROLLER_SILENT and blocker.cause.controller
    return bool(silent and silent.lease_current is not False) or bool(
        blocker.awaiting_control_plane and blocker.cause.finalizer
    )


def _rejections(blocker: Blocker, record: ObjectRecord) -> list[Evidence]:
    """Return the errors that call this very object invalid. An object that it creates often has the same name."""
    return [piece for piece in blocker.cause.evidence if (record.kind, record.name) in _INVALID.findall(piece.quote)]


def suspect_mutations(context: Context, analysis: ObjectAnalysis) -> None:
    """Replace the causes that a mutating webhook would explain."""
    record = analysis.record
    vague = [one for one in analysis.blockers if _has_no_other_reason(one) or _rejections(one, record)]
    matching = hooks_called(context, record, admission.UPDATE) if vague else ()
    mutating = (hook for hook in matching if hook.owner.group_kind == kinds.MUTATING_WEBHOOKS)
    if not (hooks := [hook for hook in mutating if not admission.backend_of(context, hook).dead]):
        return
    # A controller's own bug, or a stricter schema, also makes an update invalid. Those fail with other messages.
    errors = [error for one in vague for error in _rejections(one, record) if _CHANGED.search(error.quote)]
    dry_run = admission.dry_run(context, record, admission.UPDATE, matching)
    if dry_run and dry_run.passed and not errors:
        return
    if dry_run and dry_run.status in (400, 422):
        message = unstructured.quote(dry_run.message)
        errors.insert(
            0, Evidence.quoting(EvidenceSource.API_SERVER, "A dry run of the write failed:", message, record.ref)
        )
    suspects = [_matches(hook, record) for hook in hooks[:3]]
    if not errors and (record.group_kind not in _IMMUTABLE or not any(map(_has_no_other_reason, vague))):
        # Most operators have a webhook that sets defaults on their own kinds, and it is rarely the cause.
        analysis.blockers = [one.with_evidence(*suspects) if one in vague else one for one in analysis.blockers]
        return
    blocker = _blocker(record, hooks, [*errors, *suspects], vague[0], proven=bool(errors))
    analysis.blockers = [blocker, *(other for other in analysis.blockers if other not in vague)]
    analysis.add(
        Edge(record.ref, owner, Relation.REFUSED_BY) for owner in dict.fromkeys(hook.owner for hook in hooks[:3])
    )


def _matches(hook: AdmissionHook, record: ObjectRecord) -> Evidence:
    message = (
        f"Mutating webhook `{hook.name}` matches UPDATE of {text.plural(record.kind)}. If it changes an immutable "
        "field, nobody can remove a finalizer."
    )
    return Evidence(message, None, show(hook.owner), hook.owner)


def _blocker(
    record: ObjectRecord, hooks: list[AdmissionHook], evidence: list[Evidence], symptom: Blocker, proven: bool
) -> Blocker:
    owners = list(dict.fromkeys(hook.owner for hook in hooks))
    who = f"mutating webhook `{hooks[0].name}`" if len(hooks) == 1 else "a mutating webhook"
    problem = f"{who} {'makes' if proven else 'probably makes'} every update invalid"
    cause = new_cause(
        CauseCode.ADMISSION_DENIED,
        record.ref,
        Confidence.LIKELY if proven else Confidence.GUESS,
        finalizer=symptom.cause.finalizer,
        culprit=owners[0] if len(owners) == 1 else None,
        summary=f"{text.named(record.ref)} cannot have its finalizer removed, because {problem}.",
        reason=problem,
        advice=f"{'' if proven else 'Confirm this with a dry run. '}Make the webhook skip Terminating objects.",
        evidence=evidence,
        group_by=" ".join(owner.name for owner in owners) if len(owners) > 1 else "",
    )
    effect = (
        "Limit the webhook, or the policy behind it, to CREATE, or exempt objects that have a deletionTimestamp. The "
        "first command is a dry run that changes nothing. If it fails, its error names the field that is mutated."
    )
    commands = [on("annotate", record.ref, "kube-limbo/dry-run=true", "--dry-run=server"), *map(show, owners[:3])]
    advice = manual(cause, f"Stop {who} from changing the object", effect, commands)
    if not proven:
        return replace(symptom, cause=cause, remedies=(advice, *symptom.remedies))
    refused = "The API server rejects updates to this object, and would reject this one too."
    # With several webhooks, the error does not show which one to exempt the object from.
    rejection = Rejection(hooks[0].owner, hooks[0].name, *admission.UPDATE) if len(hooks) == 1 else None
    return Blocker(cause, (advice,), symptom.removal, rejection=rejection).refusing_removal(refused)
