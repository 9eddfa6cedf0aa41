"""Findings (the latest diagnosis of each object), and the incidents that group them."""

from __future__ import annotations

from functools import cached_property

import msgspec
from django.db import models
from django.utils import timezone

from dashboard.accounts.permissions.scope import ScopedQuerySet
from limbo.diagnosis.core.model import Cause, Diagnosis, State
from watcher.models import Cluster

OPEN = (State.DELETING.value, State.STUCK.value, State.LEFTOVER.value)
FLAGGED = (State.STUCK.value, State.LEFTOVER.value)
FORCED = models.Q(forced__gt="") | models.Q(possibly_forced__gt="")

_DIAGNOSIS = msgspec.json.Decoder(Diagnosis)


class FindingQuerySet(ScopedQuerySet["Finding"]):
    def open(self) -> FindingQuerySet:
        return self.filter(state__in=OPEN)


class Finding(models.Model):
    id = models.CharField(primary_key=True, max_length=16)  # see serialize.finding_id
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="findings", db_index=False)
    uid = models.CharField(max_length=253)
    group = models.CharField(max_length=253, blank=True)
    kind = models.CharField(max_length=253)
    namespace = models.CharField(max_length=253, blank=True)
    scope = models.CharField(max_length=253, blank=True)  # see ObjectRef.scope
    name = models.TextField()
    labels = models.JSONField(default=dict)

    state = models.CharField(max_length=8)
    since = models.DateTimeField()
    critical_at = models.DateTimeField()
    waiting_until = models.DateTimeField(null=True)
    flagged = models.DateTimeField(null=True)  # when it became stuck or left over; kept once it is resolved
    resolved = models.DateTimeField(null=True)
    replaced = models.BooleanField(default=False, db_default=False)  # it ended because its cluster was replaced
    cause = models.CharField(max_length=30, blank=True)  # the first cause's code
    summary = models.TextField()
    forced = models.TextField(blank=True)  # finalizers that their controller cannot have removed: " a b "
    possibly_forced = models.TextField(blank=True, default="", db_default="")  # removed while the cause still held
    forced_why = models.TextField(blank=True, default="", db_default="")  # sentences that name no other object
    forced_by_plan = models.BigIntegerField(null=True)
    body = models.TextField()  # the last Diagnosis; a resolved finding keeps the last one that had a cause
    told = models.TextField(blank=True)  # the last Diagnosis with a cause, while a flagged deletion finishes
    changed = models.DateTimeField(default=timezone.now)

    digest = models.CharField(max_length=16, blank=True)  # of `body`, so that an unchanged one is not written
    source = models.BigIntegerField(default=0)  # the digest of the Item that was diagnosed
    reads = models.TextField(blank=True)  # the kinds that the diagnosis depends on: "a b"
    dependencies = models.BigIntegerField(null=True)  # the digest of its Dependency rows, while it is open
    unseen = models.TextField(blank=True)  # the kinds in `reads` that could not be read
    due = models.DateTimeField(null=True)  # when to diagnose again even if nothing changes (cluster time)
    cleared = models.DateTimeField(null=True)  # when the last blocker was removed

    objects = FindingQuerySet.as_manager()

    class Meta:
        indexes = [
            models.Index(fields=["state", "cluster", "since"], name="finding_by_state"),
            models.Index(fields=["uid"], name="finding_by_uid"),
            models.Index(fields=["resolved"], name="finding_by_end"),
            models.Index(fields=["resolved"], name="finding_forced", condition=FORCED),
            models.Index(fields=["resolved"], name="finding_once_flagged", condition=models.Q(flagged__isnull=False)),
            models.Index(fields=["cluster", "due"], name="finding_due", condition=models.Q(due__isnull=False)),
            models.Index(
                fields=["cluster", "dependencies"],
                name="finding_by_dependencies",
                condition=models.Q(dependencies__isnull=False),
            ),
        ]

    @cached_property
    def diagnosis(self) -> Diagnosis:
        stored = _DIAGNOSIS.decode(self.body)
        if self.state == State.RESOLVED:
            return msgspec.structs.replace(stored, state=State.RESOLVED, remedies=(), waiting_until=None)
        return stored

    @property
    def was_forced(self) -> bool:
        """Return True if the deletion was certainly or possibly forced."""
        return bool(self.forced or self.possibly_forced)

    @property
    def display_state(self) -> str:
        """Return the state for pages, which show a deletion that only waits for its grace period as `waiting`."""
        if self.replaced:
            return "replaced"
        return "waiting" if self.state == State.DELETING and self.waiting_until else self.state


class Dependency(models.Model):
    """One key in a set that findings depend on. See dashboard.findings.reconcile.dependents."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False)
    digest = models.BigIntegerField()  # of the whole set
    key = models.BigIntegerField()  # hashed

    class Meta:
        indexes = [
            models.Index(fields=["cluster", "key", "digest"], name="dependency_by_key"),
            models.Index(fields=["cluster", "digest"], name="dependency_by_set"),
        ]


class Incident(models.Model):
    """Stuck or leftover findings that share a cause. If it recurs, it gets a new row with the same key."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="incidents")
    key = models.CharField(max_length=16)
    code = models.CharField(max_length=30)
    state = models.CharField(max_length=8)  # stuck, leftover or resolved
    summary = models.TextField()  # "3 Namespaces are blocked because …"
    cause_body = models.TextField()  # the lead finding's Cause
    lead = models.ForeignKey(Finding, models.SET_NULL, null=True, related_name="+")  # the outermost, then the oldest
    count = models.IntegerField(default=0)  # open members, or all former members once it is resolved
    kinds = models.JSONField(default=dict)  # kind → number of members
    scopes = models.JSONField(default=list)  # the members' namespaces; "" means cluster-scoped
    next_action = models.TextField(blank=True)  # the title of the lead's best remedy for this cause
    since = models.DateTimeField()  # of its oldest member
    critical_at = models.DateTimeField()
    opened = models.DateTimeField(default=timezone.now)
    changed = models.DateTimeField(default=timezone.now)
    resolved = models.DateTimeField(null=True)
    replaced = models.BooleanField(default=False, db_default=False)  # it ended because its cluster was replaced
    findings = models.ManyToManyField(Finding, through="Membership", related_name="incidents")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["cluster", "key"], condition=models.Q(resolved=None), name="incident_once")
        ]
        indexes = [
            models.Index(fields=["state"], name="incident_by_state"),
            models.Index(fields=["resolved"], name="incident_by_end"),
        ]

    @cached_property
    def cause(self) -> Cause:
        return msgspec.json.decode(self.cause_body, type=Cause)


class Membership(models.Model):
    incident = models.ForeignKey(Incident, models.CASCADE, related_name="members", db_index=False)
    finding = models.ForeignKey(Finding, models.CASCADE, related_name="memberships")
    current = models.BooleanField(default=True)  # False once the finding is resolved or has another cause
    depth = models.IntegerField(default=0)  # the length of the finding's chain; the longest chain is the lead

    class Meta:
        constraints = [models.UniqueConstraint(fields=["incident", "finding"], name="member_once")]


class Pass(models.Model):
    """The reconciler's state for one cluster: the lease of the worker that diagnoses it, and its progress."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True, related_name="diagnosis")
    fence = models.BigIntegerField(default=0)  # increases each time a worker takes the lease
    lease_expires = models.DateTimeField(null=True)
    stamps = models.JSONField(default=dict)  # the Cluster.stamps at which every deletion had a finding
    backlog = models.IntegerField(default=0, db_default=0)  # Terminating objects that wait for a diagnosis, if many do
    due = models.DateTimeField(null=True)  # no finding's `due` is earlier
    dirty = models.JSONField(default=list)  # an encoded Outdated: the findings whose dependencies have changed
    rest_until = models.DateTimeField(default=timezone.now)  # delays `dirty`, to limit the load of a busy cluster
    awaited_rest_until = models.DateTimeField(null=True)  # delays the `awaited` part of `dirty`
    search_at = models.DateTimeField(null=True, default=timezone.now)  # next search for leftovers; None if not needed
    search_rest_until = models.DateTimeField(default=timezone.now)
    sweep_at = models.DateTimeField(default=timezone.now)  # when to diagnose everything again, changed or not
    finished = models.DateTimeField(null=True)  # when a reconcile last ended, or made progress with a long queue

    PROGRESS = (
        *("stamps", "backlog", "due", "dirty", "rest_until", "awaited_rest_until"),
        *("search_at", "search_rest_until", "sweep_at"),
    )
