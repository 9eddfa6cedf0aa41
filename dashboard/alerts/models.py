"""The models for alerts, their recipients, silences and the outbox."""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Sequence
from functools import cached_property

import msgspec
from django.db import models
from django.utils import timezone

from dashboard.alerts.delivery.message import Message
from dashboard.findings.models import Incident
from watcher.models import Cluster
from watcher.store import bulk


def new_token() -> str:
    """Return a random ID. Receivers deduplicate on it, so unlike a row ID it must differ between installations."""
    return secrets.token_hex(16)


def row_without_id(instance: models.Model) -> bulk.Row:
    row = bulk.row_of(instance)
    del row["id"]
    return row


class AlertQuerySet(models.QuerySet["Alert"]):
    def make_due(self) -> None:
        """Have the next sweep evaluate these alerts. Call this in a transaction.

        It waits for a sweep that is evaluating one of them, which would otherwise overwrite `due`. It locks the rows in
        the same order as the sweep, so that the two cannot deadlock.
        """
        locked = self.select_for_update(no_key=True).order_by("id")
        Alert.objects.filter(id__in=locked.values("id")).update(due=timezone.now())


class Alert(models.Model):
    """One alert, from opening to end. If its incident resolves and soon recurs, the same alert continues."""

    class Type(models.TextChoices):
        INCIDENT = "incident"
        STALE = "stale-cluster"
        BLIND = "blind-spot"

    class State(models.TextChoices):
        WAITING = "waiting"
        FIRING = "firing"
        RESOLVED = "resolved"
        CLOSED = "closed"  # its cause ended, but some deletions were not confirmed as finished
        WITHDRAWN = "withdrawn"  # its cluster is no longer watched, so the outcome is unknown
        REPLACED = "replaced"  # another cluster took the name of its cluster

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="alerts")
    key = models.CharField(max_length=16)  # Incident.key, or else the type
    type = models.CharField(max_length=16, choices=Type.choices)
    token = models.CharField(max_length=32, default=new_token)
    incident = models.ForeignKey(Incident, models.SET_NULL, null=True, related_name="alerts")  # the latest
    first_incident = models.BigIntegerField(null=True)  # the incident ID in all of the alert's messages
    state = models.CharField(max_length=10, choices=State.choices, default=State.WAITING)
    severity = models.CharField(max_length=8, default="warning")
    summary = models.TextField(blank=True)  # not redacted: only for users with the whole cluster in scope
    opened = models.DateTimeField(default=timezone.now)
    fired = models.DateTimeField(null=True)
    cleared = models.DateTimeField(null=True)  # when the condition stopped being present
    ended = models.DateTimeField(null=True)

    stamp = models.CharField(max_length=16, blank=True)  # a hash of the inputs of the last evaluation
    due = models.DateTimeField(default=timezone.now)  # when to evaluate it again if no input changes

    objects = AlertQuerySet.as_manager()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["cluster", "key"], condition=models.Q(ended=None), name="alert_once")
        ]
        indexes = [models.Index(fields=["ended", "cluster", "due"], name="alert_by_end_and_due")]

    @property
    def about_replaced_cluster(self) -> bool:
        """Return True if its cluster has been replaced. A stale name is monitored again, whichever cluster has it."""
        return self.type != self.Type.STALE and self.cluster.replaced_since(self.opened)


class Recipient(models.Model):
    """A receiver that was notified of an alert, and must be notified when it ends. The row is then deleted."""

    alert = models.ForeignKey(Alert, models.CASCADE, related_name="recipients", db_index=False)
    receiver = models.TextField()
    body = models.TextField()  # the last Message queued for it, or the one that keepalives repeat
    told = models.DateTimeField()
    refreshed = models.DateTimeField()  # Alertmanager needs no keepalive soon after this
    acknowledged = models.BooleanField(default=False)  # whether the acknowledgement was sent to it

    class Meta:
        constraints = [models.UniqueConstraint(fields=["alert", "receiver"], name="recipient_once")]

    @property
    def message(self) -> Message:
        return msgspec.json.decode(self.body, type=Message)


class Suppression(models.Model):
    """The shared fields of acknowledgements and silences: who suppressed alerts, and in which namespaces."""

    namespaces = models.JSONField(default=list)  # empty: the whole cluster
    by = models.CharField(max_length=150)
    at = models.DateTimeField(default=timezone.now)

    class Meta:
        abstract = True

    def covers(self, scope: str) -> bool:
        return not self.namespaces or scope in self.namespaces


def all_covered(scopes: Iterable[str], suppressions: Sequence[Suppression]) -> bool:
    """Return True if there is a suppression, and each of the scopes is covered by one."""
    return bool(suppressions) and all(any(entry.covers(scope) for entry in suppressions) for scope in scopes)


class Acknowledgement(Suppression):
    alert = models.ForeignKey(Alert, models.CASCADE, related_name="acknowledgements")
    scopes = models.JSONField(null=True)  # those of the alert's members at the time; null in rows from 0.1.0

    @cached_property
    def _scopes(self) -> frozenset[str]:
        return frozenset(self.scopes or ())

    def covers(self, scope: str) -> bool:
        """Return False for a namespace that joined the alert later, because nobody has seen that part yet."""
        return super().covers(scope) if self.scopes is None else scope in self._scopes


class SilenceQuerySet(models.QuerySet["Silence"]):
    def active(self) -> SilenceQuerySet:
        return self.filter(expires__gt=timezone.now())


class Silence(Suppression):
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="silences")
    key = models.CharField(max_length=16, blank=True)  # Alert.key, which also matches a recurrence; empty: all
    reason = models.TextField()
    expires = models.DateTimeField()

    objects = SilenceQuerySet.as_manager()

    def applies_to(self, cluster_id: int, key: str) -> bool:
        return self.cluster_id == cluster_id and self.key in ("", key)


class Digest(models.Model):
    """When a cluster's leftovers were last reported."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True, related_name="digest")
    sent = models.DateTimeField(null=True)
    postponed = models.JSONField(default=list)  # the receivers that were silenced then, and have not had it since


class Delivery(models.Model):
    """One message for one receiver: a row of the outbox. It is marked sent only after it was accepted."""

    class State(models.TextChoices):
        PENDING = "pending"
        SENT = "sent"
        FAILED = "failed"
        DROPPED = "dropped"
        WITHHELD = "withheld"  # by the flood limit; it is never sent, but a later message may be

    HELD = "Held until the silence ends."  # the outcome of one that was silenced after it was queued

    alert = models.ForeignKey(Alert, models.CASCADE, null=True, related_name="deliveries")  # null: not about one
    cluster = models.ForeignKey(Cluster, models.CASCADE, null=True, related_name="+")  # null: not about one
    receiver = models.TextField()  # its name; the URL is never stored
    event = models.CharField(max_length=12)
    token = models.CharField(max_length=32, default=new_token)  # the idempotency key
    body = models.TextField()  # a Message
    state = models.CharField(max_length=8, choices=State.choices, default=State.PENDING)
    tries = models.IntegerField(default=0)
    outcome = models.TextField(blank=True)  # the last attempt's result, or why it was dropped
    created = models.DateTimeField(default=timezone.now)
    due = models.DateTimeField(default=timezone.now)
    finished = models.DateTimeField(null=True)

    class Meta:
        indexes = [
            models.Index(fields=["state", "due"], name="delivery_by_state"),
            models.Index(fields=["finished"], name="delivery_by_end"),
            models.Index(fields=["created"], name="delivery_by_start"),
            models.Index(fields=["alert", "state"], name="delivery_by_alert"),
        ]

    @property
    def held(self) -> bool:
        return self.outcome == self.HELD

    @cached_property
    def message(self) -> Message:
        return msgspec.json.decode(self.body, type=Message)


class Attempt(models.Model):
    delivery = models.ForeignKey(Delivery, models.CASCADE, related_name="attempts")
    at = models.DateTimeField()
    seconds = models.FloatField(null=True)  # null: in progress, or the process died
    accepted = models.BooleanField(default=False)
    outcome = models.TextField(blank=True)  # Limbo's own text, because a receiver's response may contain its URL


class Outlet(models.Model):
    """A receiver's state: which sender has its lease, its last result, and totals that outlive the deliveries."""

    receiver = models.TextField(primary_key=True)
    holder = models.CharField(max_length=32, blank=True)
    busy_until = models.DateTimeField(default=timezone.now)  # the holder's lease, or a pause after a failure
    failures = models.IntegerField(default=0)  # in a row
    outcome = models.TextField(blank=True)
    tried = models.DateTimeField(null=True)
    sent = models.BigIntegerField(default=0)
    retried = models.BigIntegerField(default=0)
    failed = models.BigIntegerField(default=0)


class Flood(models.Model):
    """A receiver whose flood limit holds back alerts, and what its summary has said. The row is deleted at the end."""

    receiver = models.TextField(primary_key=True)
    token = models.CharField(max_length=32, default=new_token)
    began = models.DateTimeField(default=timezone.now)
    severity = models.CharField(max_length=8, blank=True)
    told = models.DateTimeField(null=True)  # when the summary's last message was queued
    delivery = models.ForeignKey(Delivery, models.SET_NULL, null=True, related_name="+")  # that message
    due = models.DateTimeField()  # when the sweep looks at it again


class Sweep(models.Model):
    """The lease of the process that evaluates alerts. There is one row."""

    holder = models.CharField(max_length=32, blank=True)
    expires = models.DateTimeField()


class Tally(models.Model):
    """Running totals for an append-only table, so that pruning the table does not lower any counter."""

    name = models.CharField(max_length=20, primary_key=True)
    cursor = models.BigIntegerField(default=0)  # rows up to this id are in `totals`
    horizon = models.BigIntegerField(default=0)  # the highest ID at the last run; all lower rows are committed
    totals = models.JSONField(default=dict)
