"""A controller that ignores an object because it is paused."""

from __future__ import annotations

from limbo.diagnosis.attribution.names import is_built_in
from limbo.diagnosis.core import text, unstructured
from limbo.diagnosis.core.causes import CauseCode
from limbo.diagnosis.core.cluster_object import ClusterObject
from limbo.diagnosis.core.facts import Pause, Pauses, facts_of
from limbo.diagnosis.core.kubectl import on, show
from limbo.diagnosis.core.model import Confidence, Evidence
from limbo.diagnosis.core.results import Blocker
from limbo.diagnosis.remedies.manual import manual
from limbo.diagnosis.rules.controllers.pending_finalizer import PendingFinalizer
from limbo.diagnosis.status.reported_errors import spec_and_status

ON_PURPOSE = "Someone paused this object on purpose."


def is_declared(pending: PendingFinalizer) -> bool:
    """Return True if an integration says whether a pause holds this deletion."""
    return bool(facts_of(Pauses, pending.record.group_kind, pending.finalizer))


def pause_confidence(annotation: str, value: str) -> Confidence | None:
    """Return how sure it is that an annotation pauses its object, or None if it does not."""
    # Cluster API pauses whatever the value is, and its own tools leave it empty.
    if annotation == "cluster.x-k8s.io/paused":
        return Confidence.CERTAIN
    if not annotation.endswith("/paused") or value.lower() == "false":
        return None
    # Some products accept any value, and others only "true".
    return Confidence.CERTAIN if value.lower() == "true" else Confidence.LIKELY


def _by_convention(pending: PendingFinalizer) -> Pause | None:
    record = pending.record
    obj = ClusterObject(pending.context, record.ref)
    for key, value in sorted(record.annotations.items()):
        if pause_confidence(key, value) is not None:
            return Pause(obj, annotation=key)
    # On a Deployment or a Job these fields pause rollouts and runs, not a finalizer's controller.
    full = {} if is_built_in(record.group_kind.group) else spec_and_status(pending.context, record)
    fields = (name for name in ("paused", "suspend") if unstructured.dig(full, "spec", name) is True)
    return next((Pause(obj, field=name) for name in fields), None)


def paused(pending: PendingFinalizer) -> Blocker | None:
    facts = facts_of(Pauses, pending.record.group_kind, pending.finalizer)
    declared = filter(None, (fact.about(pending.context, pending.record) for fact in facts))
    if not (pause := next(declared, None) if facts else _by_convention(pending)):
        return None
    ref = pause.on.ref
    itself = (ref.group_kind, ref.path) == (pending.record.group_kind, pending.record.ref.path)
    who = "it" if itself else text.named(ref)
    if pause.annotation:
        setting = f"has the annotation `{pause.annotation}`"
    else:
        setting = f"has `spec.{pause.field}` set to true"
    record = pause.on.record
    cause = pending.cause(
        CauseCode.PAUSED,
        f"{pending.subject} {'is' if itself else f'belongs to {who}, which is'} paused, so its controller "
        f"{'ignores' if facts else 'probably ignores'} it.",
        f"the controller of `{pending.finalizer}` ignores paused objects" if itself else f"{who} is paused",
        "Ask why it was paused, then resume it. Do not remove the finalizer.",
        Evidence(text.sentence(f"{who} {setting}"), None, show(ref), ref),
        confidence=Confidence.LIKELY,
        blame=False if itself else record.ref if record else ref,
    )
    effect = "A pause often protects a migration or a repair. One of these field managers set it."
    managers = on("get", ref, "-o", "jsonpath={.metadata.managedFields[*].manager}")
    key = f"Resume {who}, if the pause is no longer needed"
    advice = manual(cause, f"Find out why {who} was paused", effect, [managers], key)
    return Blocker(cause, (advice,), pending.removal(ON_PURPOSE, overridable=True), pause=pause)
