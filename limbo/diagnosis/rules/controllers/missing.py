"""Finalizers with no workload to remove them: the controller was removed, or Limbo cannot find it."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import structs

from limbo import kinds
from limbo.config.durations import say_duration
from limbo.diagnosis.attribution import names
from limbo.diagnosis.attribution.candidates import can_list_workloads, candidates
from limbo.diagnosis.attribution.rbac import can_list_rbac
from limbo.diagnosis.core import text
from limbo.diagnosis.core.causes import CauseCode
from limbo.diagnosis.core.context import Context, memoized
from limbo.diagnosis.core.installers import origin_of
from limbo.diagnosis.core.kubectl import events, kubectl, on, show
from limbo.diagnosis.core.model import Confidence, Controller, ControllerStatus, Evidence
from limbo.diagnosis.core.results import Blocker, Removal, counts_from
from limbo.diagnosis.remedies.manual import manual
from limbo.diagnosis.rules.controllers import restore
from limbo.diagnosis.rules.controllers.cleanup import cleanup_blocker
from limbo.diagnosis.rules.controllers.pending_finalizer import (
    PendingFinalizer,
)
from limbo.diagnosis.status.activity import unmanaged_lease
from limbo.diagnosis.status.enclosing_deletions import namespace_of
from limbo.diagnosis.status.reported_errors import undated_problems
from limbo.diagnosis.status.workloads import health
from limbo.records import ObjectRef

_ACTIVE = "Its controller may be running: a pod, a Lease or a User could belong to it."
_MATCH_IS_READY = "Its controller may be running: one of the workloads that match it is ready."


def history(pending: PendingFinalizer) -> Iterator[Evidence]:
    """Yield what is known of the controller that was removed."""
    if not (candidate := pending.candidate):
        return
    ref = candidate.ref
    if not candidate.workload:
        command = kubectl("get", "deployments,statefulsets,daemonsets", namespace=candidate.namespace)
        yield Evidence(
            f"RBAC still names {text.qualified(ref)}, but its controller does not exist.", None, command, ref
        )
        return
    if deleted := candidate.gone:
        lag = deleted.at - (pending.record.deletion_requested_at or deleted.at)
        when = f"{say_duration(abs(lag))} {'before' if lag.total_seconds() < 0 else 'after'} this deletion began"
        when = when if deleted.witnessed else "while Limbo was offline"
        yield Evidence(f"{text.qualified(ref)} was deleted {when}.", deleted.at, about=ref)
    if candidate.images:
        yield Evidence(f"It ran {text.backticked(candidate.images)}.", about=ref)
    if chart := restore.chart_of(candidate.workload):
        yield Evidence(f"It was installed from {chart}.", about=ref)
    if origin := origin_of(candidate.workload):
        app, namespace = origin
        yield Evidence(f"It was part of {app}.", about=ref, mentions=(ObjectRef.namespace_called(namespace),))


def gone(pending: PendingFinalizer, *traces: Evidence) -> Blocker:
    candidate, workload = pending.candidate, pending.workload
    state = "is Terminating" if workload and candidate and not candidate.gone else "was deleted"
    who = f"`{workload.name}`, which {state}" if workload else "a controller that is no longer installed"
    reason = f"the controller of `{pending.finalizer}` is not installed"
    if workload:
        reason = f"{text.qualified(workload)} {state}"
    elif (entry := pending.entry) and entry.owner and entry.runs != "shared":
        partly = any(other.exists and other.is_sibling_in(entry) for other in candidates(pending.context))
        reason = (
            f"the part of {entry.owner} that removes it is not installed"
            if partly
            else f"{entry.owner} is not installed"
        )
        who = f"finalizer `{pending.finalizer}`, but {reason}"
    checked = pending.not_installed and pending.entry and pending.entry.controllers_checked
    sure = (checked or pending.attribution.spare_role) and not pending.attribution.leads
    cause = pending.cause(
        CauseCode.CONTROLLER_GONE,
        f"{pending.subject} waits for {who}.",
        reason,
        "Reinstall the controller and let it finish. Removing the finalizer skips its cleanup.",
        *history(pending),
        *restore.deleted_evidence(restore.lost_rbac(pending)),
        *traces,
        *_leads(pending),
        *pending.activity,
        confidence=None if candidate else Confidence.LIKELY if sure else Confidence.GUESS,
    )
    cause = structs.replace(cause, controller=structs.replace(pending.controller, status=ControllerStatus.GONE))
    effect = "Install it the same way as before. It then runs its normal cleanup for every deletion that waits for it."
    if (namespace := pending.terminating_with) and namespace.group_kind == kinds.NAMESPACE:
        effect += f" Namespace `{namespace.name}` is Terminating, so use another one."
    title = f"Reinstall {f'`{workload.name}`' if workload else 'the controller'}"
    if candidate and candidate.workload and (chart := restore.chart_of(candidate.workload)):
        effect += f" It came from {chart}."
    if commands := restore.workload_commands(pending):
        effect += f" If you no longer have its manifests, start from the file below. {restore.WORKLOAD_LACKS}"
    advice = manual(cause, title, effect, [*commands, on("wait", pending.record.ref, "--for=delete", "--timeout=10m")])
    return Blocker(cause, (advice,), removal(pending))


def _leads(pending: PendingFinalizer) -> Iterator[Evidence]:
    if pending.not_installed and pending.entry and pending.entry.controllers:
        usual = text.backticked([*pending.entry.controllers, *pending.entry.images], 3)
        yield Evidence(f"No workload has this controller's usual name or image: {usual}.")
    for lead in pending.attribution.leads[:3]:
        message = f"{text.qualified(lead.ref)} may be related, but nothing shows that it handles this finalizer."
        yield Evidence(message, None, on("get", lead.ref, "-o", "wide"), lead.ref)


def _lead_is_running(pending: PendingFinalizer) -> bool:
    return any(health(pending.context, lead).ready for lead in pending.attribution.leads)


def _incomplete(context: Context, pods: bool = False) -> str | None:
    """Return why a removal is refused, if a controller could be among the objects that Limbo cannot read."""
    readable = {
        "workloads": can_list_workloads(context),
        "RBAC objects": can_list_rbac(context),
        "pods": not pods or context.can_list(kinds.POD),
    }
    if not (unreadable := text.joined([name for name, listed in readable.items() if not listed])):
        return None
    context.note_unchecked(f"Whether another workload is its controller: Limbo cannot read all {unreadable}.")
    return f"The evidence is incomplete: Limbo cannot read all {unreadable}."


def removal(pending: PendingFinalizer) -> Removal:
    """Allow the finalizer's removal only if Limbo can rule out that another controller handles it."""
    if pending.attribution.confidence is not Confidence.CERTAIN and (refused := _incomplete(pending.context)):
        return pending.removal(refused)
    if _lead_is_running(pending):
        return pending.removal(_MATCH_IS_READY, overridable=True)
    return pending.removal(_ACTIVE, overridable=True) if pending.activity else pending.removal()


def not_found(pending: PendingFinalizer) -> Blocker:
    """Return the cause for a finalizer that matches no workload, present or deleted."""
    traces = list(_traces(pending))
    # If RBAC cannot be read, a running controller may only have gone unrecognised.
    was_installed = pending.candidate or pending.not_installed or (traces and can_list_rbac(pending.context))
    if was_installed and not (pending.activity or pending.attribution.tied) and pending.can_prove_absence:
        return gone(pending, *traces)
    return cleanup_blocker(pending) or unknown(pending)


def _is_operators_home(namespace: str, pending: PendingFinalizer) -> bool:
    words = names.tokens(namespace)
    return namespace.endswith(("-system", "-operator")) and bool(words) and words <= names.tokens(pending.finalizer)


@memoized
def _workload_names(context: Context) -> set[str]:
    return {name for candidate in candidates(context) for name in candidate.names}


def _traces(pending: PendingFinalizer) -> Iterator[Evidence]:
    if grant := pending.attribution.spare_role:
        role, kind = grant.role.ref, text.plural(pending.record.kind)
        yield Evidence(f"{text.qualified(role)} allows updating {kind}, but has no binding.", None, show(role), role)
    manager, group = pending.manager, pending.record.group_kind.group
    # Only for a kind's own operator. Another program with such a name may well run in another cluster.
    own = not names.is_built_in(group) and names.manager_tokens(manager) & names.tokens(group)
    unclaimed = not (pending.entry or pending.attribution.leads or manager in _workload_names(pending.context))
    if own and unclaimed and manager.endswith(("-operator", "-controller")):
        yield Evidence(f"`{manager}` added the finalizer, and no workload has that name.")
    namespace = namespace_of(pending.context, pending.record.namespace)
    if unclaimed and namespace and namespace.deletion_timestamp and _is_operators_home(namespace.name, pending):
        message = f"Namespace `{namespace.name}` is named like this finalizer's operator, and is Terminating."
        yield Evidence(message, namespace.deletion_requested_at, on("get", namespace.ref), namespace.ref)
    if found := unmanaged_lease(pending.context, pending.finalizer, pending.manager):
        lease, link = found
        if not lease.current(pending.context.now):
            yield Evidence(f"{link}, and is no longer renewed.", lease.renewed, show(lease.ref), lease.ref)


def unknown(pending: PendingFinalizer) -> Blocker:
    context, ref, tied, entry = pending.context, pending.record.ref, pending.attribution.tied, pending.entry
    evidence = [*pending.reports.notes, *pending.activity, *_leads(pending)]
    refused = _ACTIVE if pending.activity else _MATCH_IS_READY if _lead_is_running(pending) else None
    for other in tied[:3]:
        evidence.append(
            Evidence(f"{text.qualified(other.ref)} is one of several equally good matches.", about=other.ref)
        )
        if not other.gone and health(context, other).ready:
            refused = _MATCH_IS_READY
    incomplete = _incomplete(context, pods=bool(pending.candidate))
    if not (incomplete or evidence):
        evidence.append(Evidence("No existing or deleted workload that Limbo knows of matches this finalizer."))
    if len(pending.record.finalizers) == 1:
        evidence += undated_problems(context, pending.record)
    if entry and entry.owner:
        where = ", which often runs outside the cluster" if entry.runs == "outside" else ""
        evidence.append(Evidence(f"This finalizer belongs to {entry.owner}{where}."))
    problem = "matches several workloads" if tied else "has no controller that Limbo can find"
    cause = pending.cause(
        CauseCode.CONTROLLER_UNKNOWN,
        f"{pending.subject} waits for finalizer `{pending.finalizer}`, which {problem}."
        + ("" if tied else " The controller may run outside the cluster."),
        f"finalizer `{pending.finalizer}` {problem}",
        "Find out who owns the finalizer before you remove it.",
        *evidence,
        confidence=Confidence.GUESS if incomplete or tied else Confidence.LIKELY,
        blame=False,
    )
    cause = structs.replace(cause, controller=Controller(None, ControllerStatus.UNKNOWN, Confidence.GUESS))
    advice = manual(
        cause,
        f"Find out who owns `{pending.finalizer}`",
        "Ask whoever installed it whether it still runs, and what it cleans up. If it is a workload in this cluster, "
        "name it in the config file's catalog.",
        [on("get", ref, "-o", "jsonpath={.metadata.managedFields[*].manager}"), events(ref)],
    )
    deleted = pending.candidate and pending.candidate.gone
    start = counts_from(context, pending.record, deleted.at if deleted else None)
    return Blocker(cause, (advice,), pending.removal(incomplete or refused, overridable=not incomplete), start)
