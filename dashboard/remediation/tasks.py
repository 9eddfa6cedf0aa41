"""The Celery tasks that advance each plan when it is due.

`Plan.due` is the only schedule, so a lost message delays a plan only until the next sweep.
"""

from __future__ import annotations

import time
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import F, Max, Q
from django.utils import timezone

from dashboard import runtime
from dashboard.accounts.audit import record as audit
from dashboard.celery import app, every
from dashboard.findings.broadcast import announce
from dashboard.remediation import audit as plan_audit
from dashboard.remediation import retention
from dashboard.remediation.apply import execution, outcomes
from dashboard.remediation.models import PLAN_TTL, Pace, Plan, Step
from dashboard.remediation.plans import previews
from watcher.models import Cluster

LEASE = timedelta(seconds=90)  # a dry run may wait 30 s for a webhook, and the diagnosis may run a second one
TIME_SLICE = 5  # seconds that a bulk plan may use a worker before it is queued again
# A step that waited this long for a worker is refused, because the user no longer expects the write.
STALLED_AFTER = timedelta(minutes=10)
RETRY = timedelta(seconds=10)
STALE_GRACE = timedelta(seconds=30)  # how long a write waits for a stale cluster before it is refused


def enqueue(plan_id: int) -> None:
    # Ignore errors: if the broker is down, the next sweep finds the plan.
    transaction.on_commit(lambda: advance.delay(plan_id), robust=True)


def recheck_plans(cluster_id: int) -> None:
    states = (Plan.State.NEEDS_APPROVAL, Plan.State.APPLIED, Plan.State.BLOCKED)
    followed = Plan.objects.filter(cluster_id=cluster_id, state__in=states)
    for plan_id in followed.filter(due__isnull=False).values_list("pk", flat=True):
        look.delay(plan_id)


def _due_plans() -> list[int]:
    return list(Plan.objects.filter(due__lte=timezone.now()).order_by("due").values_list("pk", flat=True))


@app.task(name="dashboard.remediation.tasks.sweep")
def sweep() -> None:
    for plan_id in _due_plans():
        advance.delay(plan_id)


@app.task(name="dashboard.remediation.tasks.look")
def look(plan_id: int) -> None:
    """Update a plan from the findings. This needs no lease: it calls no cluster, and every update is conditional."""
    plan = Plan.objects.select_related("cluster").get(pk=plan_id)
    if not plan.applied:
        outcomes.expire_if_unneeded(plan_id)
        return
    outcomes.follow(plan)
    state = _state_of(plan)
    if state != plan.state and Plan.objects.filter(pk=plan_id, state=plan.state).update(state=state):
        announce("plans")


@app.task(name="dashboard.remediation.tasks.advance")
def advance(plan_id: int) -> None:
    if _expire(plan_id) or not (plan := _claim(plan_id)):
        return
    if plan.state == Plan.State.CHECKING:
        _check_steps(plan)
        return
    due = _apply_steps(plan) or outcomes.follow(plan)
    due = min(filter(None, (due, outcomes.take_back(plan))), default=None)
    state = _state_of(plan)
    if not Plan.objects.filter(pk=plan_id, fence=plan.fence).update(state=state, due=due):
        return
    if state != plan.state:
        announce("plans")
    if due and due <= timezone.now():
        enqueue(plan_id)


@app.task(name="dashboard.remediation.tasks.prune")
def prune() -> None:
    if kept := runtime.config().retention.backups:
        retention.prune_backups(timezone.now() - kept)


every(5, sweep.name, when=_due_plans)
every(3600, prune.name)


def _expire(plan_id: int) -> bool:
    """Expire an approval or a plan that was not used in time. Return True if one expired."""
    now = timezone.now()
    never_checked = Q(state=Plan.State.CHECKING, created__lte=now - PLAN_TTL)
    unused = Plan.objects.filter(Q(state__in=Plan.UNAPPLIED) | never_checked, pk=plan_id, due__lte=now)
    if not unused.exists():
        return False
    with transaction.atomic():
        if not (plan := unused.locked().first()):
            return False
        if (ends := plan.created + PLAN_TTL) <= now:
            outcomes.expire(plan, "The plan expired.")
        else:
            plan.state, plan.due = Plan.State.NEEDS_APPROVAL, ends
            plan.save()
            audit.record("plan.approval-expired", actor=None, outcome="expired", **plan_audit.plan_fields(plan))
    outcomes.expire_if_unneeded(plan_id)
    return True


def _claim(plan_id: int) -> Plan | None:
    now = timezone.now()
    due = Plan.objects.filter(Q(applied__isnull=False) | Q(state=Plan.State.CHECKING), pk=plan_id, due__lte=now)
    with transaction.atomic():
        if not due.update(due=now + LEASE, fence=F("fence") + 1):
            return None
        return Plan.objects.select_related("cluster", "requester", "approver", "applier").get(pk=plan_id)


def _check_steps(plan: Plan) -> None:
    claimed = Plan.objects.filter(pk=plan.pk, fence=plan.fence, state=Plan.State.CHECKING)
    if (due := previews.advance(plan, TIME_SLICE)) and claimed.update(due=due) and due <= timezone.now():
        enqueue(plan.pk)


def _apply_steps(plan: Plan) -> datetime | None:
    """Apply the plan's steps in order for one time slice. Return when to continue, or None if no step is left."""
    ends = time.monotonic() + TIME_SLICE
    while step := plan.steps.filter(state__in=Step.UNFINISHED).order_by("pk").first():
        now = timezone.now()
        if step.written:  # start no other step until the outcome of this one is known
            if now < (settled := step.written + execution.SETTLES_IN):
                return settled
            execution.recover(step)
            if step.state == Step.State.WRITING:
                return now + RETRY
        elif plan.start_by and now > plan.start_by:
            execution.refuse(step, "No worker started this step in time. Create a new plan to try again.", step.checked)
        elif _may_soon_be_fresh(plan):
            return now + timedelta(seconds=1)
        elif time.monotonic() > ends:
            outcomes.follow(plan)
            return now
        elif (wait := _reserve_slot(plan.cluster_id)) > timedelta(seconds=TIME_SLICE):
            return now + wait
        else:
            time.sleep(wait.total_seconds())
            if not _renew(plan):
                return now
            execution.apply_step(step)
    return None


def _may_soon_be_fresh(plan: Plan) -> bool:
    if Cluster.objects.get(pk=plan.cluster_id).fresh:
        return False
    last = plan.steps.aggregate(at=Max("written"))["at"] or plan.applied
    return bool(last and timezone.now() - last < STALE_GRACE)


def _renew(plan: Plan) -> bool:
    """Extend the lease, or return False if it was lost. Reload the plan's users, whose roles may have changed."""
    now = timezone.now()
    if not Plan.objects.filter(pk=plan.pk, fence=plan.fence).update(due=now + LEASE, start_by=now + STALLED_AFTER):
        return False
    plan.refresh_from_db(fields=["start_by", "requester", "approver", "applier"])
    return True


def _reserve_slot(cluster_id: int) -> timedelta:
    """Return the wait until the cluster's next write slot. Reserve the slot if it is within one time slice."""
    gap = timedelta(seconds=1 / runtime.config().remediation.writes_per_second)
    with transaction.atomic():
        pace, _ = Pace.objects.select_for_update().get_or_create(cluster_id=cluster_id)
        now = timezone.now()
        slot = max(pace.next_write, now)
        if slot - now <= timedelta(seconds=TIME_SLICE):
            pace.next_write = slot + gap
            pace.save()
    return slot - now


def _state_of(plan: Plan) -> Plan.State:
    states = set(plan.steps.values_list("state", flat=True).distinct())
    if states.intersection(Step.UNFINISHED):
        return Plan.State.APPLYING
    for state in (Plan.State.APPLIED, Plan.State.BLOCKED, Plan.State.CANCELLED):
        if state in states:
            return state
    if Step.State.GONE in states:
        return Plan.State.GONE if len(states) == 1 else Plan.State.PARTIAL
    return Plan.State.FAILED if Step.State.FAILED in states else Plan.State.REFUSED
