"""What a Terminating namespace waits for, and objects whose namespace was force-deleted."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import timedelta

from limbo import kinds
from limbo.diagnosis.core import text, unstructured
from limbo.diagnosis.core.causes import CauseCode
from limbo.diagnosis.core.context import Context, Missing
from limbo.diagnosis.core.kubectl import kubectl
from limbo.diagnosis.core.model import Confidence, Evidence, Relation
from limbo.diagnosis.core.results import Blocker, RuleResult, WaitsFor, condition_evidence, new_cause
from limbo.diagnosis.rules import admission, apiservice, control_plane
from limbo.diagnosis.rules.controllers.status import controller_blockers
from limbo.diagnosis.rules.registry import object_rule, write_rule
from limbo.diagnosis.status.admission_match import AdmissionOperation
from limbo.records import ObjectRecord
from limbo.server_version import is_before

KUBERNETES = "kubernetes"
# Each kind has its own watch, so a namespace's DELETED event can arrive just before its last object's.
REORDERING = timedelta(seconds=3)
_PODS_FIRST_SINCE = (1, 33)  # when OrderedNamespaceDeletion became the default


def spec_finalizers(context: Context, namespace: ObjectRecord) -> tuple[str, ...]:
    if (full := context.get_full(namespace)) is Missing.UNREADABLE:
        context.note_unchecked("The namespace's `spec.finalizers` and conditions: Limbo cannot read them.")
        return (KUBERNETES,)
    return tuple(unstructured.dig(full, "spec", "finalizers") or ())


@object_rule
def namespace_finalizers(context: Context, namespace: ObjectRecord) -> Iterator[RuleResult]:
    """Check `spec.finalizers`. Those in a namespace's metadata are like any other object's."""
    if namespace.group_kind != kinds.NAMESPACE or not (finalizers := spec_finalizers(context, namespace)):
        return
    for finalizer in finalizers:
        if finalizer == KUBERNETES:
            yield from _contents(context, namespace)
        else:
            yield from controller_blockers(context, namespace, finalizer, in_spec=True)
    yield from admission.admission_blockers(context, namespace, admission.FINALIZE)


def deletable_contents(context: Context, namespace: str) -> list[ObjectRecord]:
    served, records = context.resources(), context.records(namespace=namespace)
    return [record for record in records if (resource := served.get(record.group_kind)) and "delete" in resource.verbs]


def _contents(context: Context, namespace: ObjectRecord) -> list[RuleResult]:
    conditions = unstructured.items(context.get_full(namespace), "status", "conditions")
    reported = [condition_evidence(namespace.ref, item) for item in conditions if item.get("status") == "True"]
    contents = deletable_contents(context, namespace.name)
    pods = [record for record in contents if record.group_kind == kinds.POD]
    # Where pods are deleted first, it is normal for the rest to have no deletionTimestamp while one remains.
    due = pods if pods and not is_before(context.cluster.version(), _PODS_FIRST_SINCE) else contents
    not_deleting = [record for record in due if not record.deletion_timestamp]
    results: list[RuleResult] = [WaitsFor(Relation.CONTAINS, obj) for obj in contents if obj.deletion_timestamp]
    results += apiservice.api_unavailable(context, namespace.ref, reported)
    results += admission.rejected_deletes(context, not_deleting, Relation.CONTAINS, lambda: reported)
    namespaced = (kind for kind, resource in context.resources().items() if resource.namespaced)
    suspect = {kind for kind in namespaced if not context.cluster.can_list(kind, namespace.name)}
    suspect |= {record.group_kind for record in not_deleting} | apiservice.unconvertible_kinds(reported)
    for kind in sorted(suspect):
        results += apiservice.conversion_failing(context, namespace, kind, reported)
    if unreadable := context.unreadable_kinds(namespace.name):
        context.note_unchecked(f"Whether it contains {text.backticked(unreadable, 8)}: Limbo cannot read them.")
    if results:
        return [*results, *control_plane.manager_down(context, namespace, KUBERNETES)]
    although, evidence = "no object that Limbo can read is left in it" if unreadable else "it is empty", reported.copy()
    if not_deleting:
        although = f"nothing blocks the deletion of its last {text.counted(len(not_deleting), 'object')}"
        evidence.append(Evidence(f"Not yet Terminating: {text.joined([text.named(obj.ref) for obj in not_deleting])}."))
    evidence.append(Evidence("Ruled out: Terminating contents, unavailable APIs, and known admission errors."))
    # The namespace controller can read what Limbo cannot. If it reports nothing, no blind spot hides a blocker.
    hidden = any(name.partition("/")[0] in error.quote or "." not in name for name in unreadable for error in reported)
    return control_plane.waits_for_kubernetes(context, namespace, KUBERNETES, although, *evidence, awaiting=not hidden)


@write_rule
def namespace_gone(context: Context, record: ObjectRecord, write: AdmissionOperation) -> Iterator[Blocker]:
    """Forcing /finalize leaves a namespace's objects behind, and the API server then rejects updates to them."""
    name = record.namespace
    if write != admission.UPDATE or not name or not context.is_absent(kinds.NAMESPACE, None, name):
        return
    last = next(iter(context.deleted(kinds.NAMESPACE, name=name)), None)
    if last and not context.deadline_passed(last.at + REORDERING):
        return
    missing = f"Namespace `{name}` does not exist, so the API server returns 404 for every change in it."
    cause = new_cause(
        CauseCode.NAMESPACE_GONE,
        record.ref,
        Confidence.CERTAIN,
        summary=f"Namespace `{name}` was force-deleted while {text.named(record.ref)} was still in it.",
        reason=f"namespace `{name}` was force-deleted",
        advice="Recreate the namespace, let its objects finish deleting, then delete it again.",
        evidence=[Evidence(missing, last.at if last else None, kubectl("get", "namespace", name))],
        group_by=name,
    )
    yield Blocker(cause)
