"""A Terminating pod waits for the kubelet to confirm that its containers have stopped."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from limbo import kinds
from limbo.config.durations import say_duration
from limbo.diagnosis.core import text, unstructured
from limbo.diagnosis.core.causes import CauseCode
from limbo.diagnosis.core.context import Context, Missing
from limbo.diagnosis.core.kubectl import dry_run_first, kubectl, on, show
from limbo.diagnosis.core.model import Confidence, Edge, Evidence, Relation
from limbo.diagnosis.core.results import Blocker, Grace, RuleResult, condition_evidence, new_cause
from limbo.diagnosis.remedies.manual import manual
from limbo.diagnosis.remedies.nodes.taint_node import OUT_OF_SERVICE, taint_works
from limbo.diagnosis.rules import admission, control_plane
from limbo.diagnosis.rules.registry import object_rule
from limbo.diagnosis.status.reported_errors import warning_events
from limbo.records import Json, ObjectRecord, ObjectRef


def is_stopping(record: ObjectRecord) -> bool:
    """Return True until the kubelet confirms. It does so with a second DELETE, which sets the grace period to zero."""
    return record.group_kind == kinds.POD and record.grace_seconds > 0


@object_rule
def waits_for_kubelet(context: Context, pod: ObjectRecord) -> Iterator[RuleResult]:
    if not is_stopping(pod) or not (deadline := pod.deletion_timestamp):
        return
    if not context.deadline_passed(deadline):
        yield Grace(deadline)
        return
    full = context.get_full(pod)
    name = unstructured.string(full, "spec", "nodeName")
    node = context.get(kinds.NODE, None, name) if name else Missing.UNREADABLE
    ref = unstructured.ref_of(node, kinds.NODE) if node else ObjectRef("v1", "Node", None, name)
    if name:
        yield Edge(pod.ref, ref, Relation.RUNS_ON)
    overdue = Evidence(f"Its grace period of {say_duration(pod.grace_period)} is over.", deadline, show(pod.ref))
    yield from (rejected := list(admission.admission_blockers(context, pod, admission.DELETE)))
    if node is not Missing.UNREADABLE and unstructured.condition(node, "Ready").get("status") != "True":
        yield _node_lost(context, pod, ref, node, overdue)
    elif not rejected:
        although = "its grace period is over"  # completes "It is still Terminating, although …"
        evidence = [*(warning_events(context, pod, from_nodes=True) or ()), overdue]
        if node:
            although += f" and node `{name}` is Ready"
            ready = f"Node `{name}` is Ready, so its kubelet should have stopped the pod."
            evidence.append(Evidence(ready, None, on("get", ref), ref))
        elif full is not Missing.NOT_FOUND:
            context.note_unchecked("Whether its node is Ready: Limbo cannot read it.")
        blocker = control_plane.unexplained(context, pod, None, although, evidence, awaiting_control_plane=False)
        yield replace(blocker, ready_node=ref if node else None)


def _node_lost(context: Context, pod: ObjectRecord, ref: ObjectRef, node: Json | Missing, overdue: Evidence) -> Blocker:
    reason = f"node `{ref.name}` {'is not Ready' if node else 'no longer exists'}"
    ready = unstructured.condition(node, "Ready")
    state = condition_evidence(ref, ready) if ready else Evidence(text.sentence(reason), None, on("get", ref), ref)
    cause = new_cause(
        CauseCode.NODE_LOST,
        pod.ref,
        Confidence.CERTAIN,
        culprit=ref,
        summary=f"No kubelet can confirm that {text.named(pod.ref)} has stopped, because {reason}.",
        reason=reason,
        advice="Bring the node back, or make sure that it is switched off before you force anything.",
        evidence=(state, overdue),
    )
    effect = "If the node comes back, its kubelet finishes the deletion."
    if node and not taint_works(context):
        return Blocker(cause, (manual(cause, f"Bring node `{ref.name}` back", effect, [on("describe", ref)]),))
    effect += (
        " If you are sure that the machine is off, the taint "
        "`node.kubernetes.io/out-of-service` makes Kubernetes delete all its pods and detach their volumes."
    )
    taint = kubectl("taint", "node", ref.name, f"{OUT_OF_SERVICE}=nodeshutdown:NoExecute")
    commands = [on("describe", ref), *dry_run_first(taint)] if node else [kubectl("get", "nodes")]
    title = f"Bring node `{ref.name}` back, or declare it out of service"
    return Blocker(cause, (manual(cause, title, effect, commands),))
