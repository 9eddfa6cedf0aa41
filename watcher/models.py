"""The tables for each cluster's objects, their deletion history, and which kinds can be read."""

from __future__ import annotations

from datetime import datetime, timedelta

import msgspec
from django.db import models
from django.utils import timezone

from limbo.records import APIResource, BlindSpot, BlindSpotCode, DeletedObject, GroupKind, ObjectRecord

# The watcher probes the API server every few seconds, so this is several missed probes in a row.
STALE_AFTER = timedelta(seconds=20)

# Not a real kind. Its stamp, "?", changes in the same transaction as any of the cluster's Coverage rows.
COVERAGE = GroupKind("", "?")

LONG = 1200  # indexed bytes of a name or tracking key, because PostgreSQL refuses an index entry of over 2,700

_RECORD = msgspec.json.Decoder(ObjectRecord)


def column(text: str, size: int = 253) -> str:
    """Return text that fits an indexed column: no NUL, and at most `size` bytes. `body` keeps the full text."""
    if len(text) <= size and text.isascii() and "\0" not in text:
        return text
    return text.replace("\0", "\ufffd").encode(errors="replace")[:size].decode(errors="ignore")


class Cluster(models.Model):
    name = models.CharField(max_length=253, unique=True)
    server = models.CharField(max_length=500, blank=True)
    version = models.CharField(max_length=100, blank=True)
    uid = models.CharField(max_length=253, blank=True, default="", db_default="")  # of kube-system, if it was ever read
    replaced = models.DateTimeField(null=True)  # when Limbo last found another cluster under this name
    # The tombstones up to this id are the history of an earlier cluster, and say nothing about the present one.
    last_old_tombstone = models.BigIntegerField(default=0, db_default=0)
    active = models.BooleanField(default=True)  # False once it is no longer configured; its history stays
    synced = models.BooleanField(default=False)  # the current watcher has listed every kind, or failed to
    heard = models.DateTimeField(null=True)  # when the API server last responded to a probe
    error = models.TextField(blank=True)  # why it does not respond; empty while it does
    clock_offset = models.FloatField(default=0)  # seconds by which the API server's clock is ahead of ours
    # For each kind, a number that changes whenever one of its objects does, even if only in its status.
    stamps = models.JSONField(default=dict)
    holder = models.CharField(max_length=200, blank=True)
    lease_expires = models.DateTimeField(null=True)
    fence = models.BigIntegerField(default=0)

    @property
    def stale(self) -> bool:
        return bool(self.error) or self.heard is None or timezone.now() - self.heard > STALE_AFTER

    @property
    def fresh(self) -> bool:
        """True if an object that is not in the inventory can be assumed not to exist."""
        return self.active and self.synced and not self.stale

    def replaced_since(self, moment: datetime) -> bool:
        return self.replaced is not None and self.replaced >= moment


class Revision(models.Model):
    """The objects whose changes moved a kind's stamp from `previous` to `stamp`. It is kept for about a minute."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False)
    kind = models.CharField(max_length=507)
    previous = models.BigIntegerField()
    stamp = models.BigIntegerField()
    at = models.DateTimeField()
    changes = models.TextField()  # a list of ObjectChange

    class Meta:
        indexes = [models.Index(fields=["cluster", "kind", "stamp"], name="revision_by_stamp")]


class Watcher(models.Model):
    """A running watcher process. The watchers divide the clusters among these rows."""

    holder = models.CharField(max_length=200, unique=True)
    wants = models.JSONField(default=list)  # the names of the clusters that it is configured for
    expires = models.DateTimeField()


class Coverage(models.Model):
    """Whether one kind of one cluster can be read. A row with no kind is an API group whose discovery fails."""

    class State(models.TextChoices):
        SYNCING = "syncing"
        WATCHING = "watching"
        FORBIDDEN = "forbidden"
        FAILING = "failing"
        EXCLUDED = "excluded"
        UNFOLLOWED = "unfollowed"  # Events, Leases, and kinds that cannot be listed; not a blind spot
        UNSERVED = "unserved"  # no longer in discovery, but its objects may return with it

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="coverage")
    group = models.CharField(max_length=253, blank=True)
    kind = models.CharField(max_length=253, blank=True)
    name = models.CharField(max_length=507)  # `deployments.apps`, or `metrics.k8s.io/v1beta1`
    served_as = models.JSONField(null=True)  # an APIResource, in the version that is read; null once UNSERVED
    state = models.CharField(max_length=12, choices=State.choices)
    reason = models.TextField(blank=True)
    since = models.DateTimeField(default=timezone.now)

    BLIND = (State.FORBIDDEN, State.FAILING, State.EXCLUDED, State.UNSERVED)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["cluster", "name"], name="coverage_once")]

    @property
    def group_kind(self) -> GroupKind:
        return GroupKind(self.group, self.kind)

    @property
    def resource(self) -> APIResource | None:
        return msgspec.convert(self.served_as, APIResource) if self.served_as else None

    @property
    def blind_spot(self) -> BlindSpot:
        code = BlindSpotCode.FORBIDDEN if self.state == self.State.FORBIDDEN else BlindSpotCode.ERROR
        return BlindSpot(self.group, self.kind, self.name, self.reason, self.state == self.State.EXCLUDED, code)


class Stored(models.Model):
    """An encoded ObjectRecord in `body`, and columns for the fields that queries filter by."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False)
    uid = models.CharField(max_length=253)
    group = models.CharField(max_length=253, blank=True)
    kind = models.CharField(max_length=253)
    namespace = models.CharField(max_length=253, blank=True)
    name = models.TextField()
    owner = models.CharField(max_length=253, blank=True)  # the first owner's UID
    mark = models.TextField(blank=True)
    body = models.TextField()

    class Meta:
        abstract = True

    @property
    def record(self) -> ObjectRecord:
        return _RECORD.decode(self.body)


class Item(Stored):
    """An object that exists."""

    more_owners = models.BooleanField(default=False)  # rare, so these rows are searched by their `body`
    finalizers = models.TextField(blank=True)  # stored as " a b ", so that `contains` can match one name
    deleting = models.BooleanField(default=False)
    requested = models.DateTimeField(null=True)  # this and `held` are copied to its tombstone
    held = models.TextField(blank=True)
    digest = models.BigIntegerField(default=0)  # of `body`

    class Meta:
        constraints = [models.UniqueConstraint(fields=["cluster", "uid"], name="item_once")]
        indexes = [
            models.Index(fields=["cluster", "kind", "namespace", "name"], name="item_by_name"),
            models.Index(fields=["cluster", "namespace"], name="item_by_namespace"),
            models.Index(fields=["cluster", "owner"], name="item_by_owner"),
            models.Index(fields=["cluster", "mark"], name="item_by_mark"),
            models.Index(fields=["cluster"], name="item_deleting", condition=models.Q(deleting=True)),
            models.Index(fields=["cluster"], name="item_more_owners", condition=models.Q(more_owners=True)),
        ]


class Tombstone(Stored):
    """A deleted object. Its times, like an Event's, are by the cluster's clock."""

    scope = models.CharField(max_length=253, blank=True)  # ObjectRef.scope
    requested = models.DateTimeField()  # equals `at` if it was deleted immediately
    at = models.DateTimeField()
    witnessed = models.BooleanField(default=True)
    held = models.TextField(blank=True)  # " a b "

    class Meta:
        constraints = [models.UniqueConstraint(fields=["cluster", "uid"], name="tombstone_once")]
        indexes = [
            models.Index(fields=["at"], name="tombstone_by_time"),
            models.Index(fields=["cluster", "kind", "at"], name="tombstone_by_kind"),
            models.Index(fields=["name"], name="tombstone_by_name"),
            models.Index(fields=["cluster", "owner"], name="tombstone_by_owner"),
            models.Index(fields=["cluster", "mark", "at"], name="tombstone_by_mark"),
        ]

    @property
    def gone(self) -> DeletedObject:
        return DeletedObject(self.record, self.at, self.witnessed, tuple(self.held.split()))


class NamespaceLabel(models.Model):
    """A label of a namespace. It outlives the namespace, so that its team still sees how the deletion ended."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False)
    namespace = models.CharField(max_length=253)
    key = models.CharField(max_length=317)
    value = models.CharField(max_length=253, blank=True)
    ended = models.DateTimeField(null=True)  # when the namespace was found to be gone

    class Meta:
        indexes = [
            models.Index(fields=["cluster", "namespace", "key"], name="label_by_namespace"),
            models.Index(fields=["cluster", "key", "value"], name="label_by_value"),
        ]


class Event(models.Model):
    """One entry in an object's deletion timeline."""

    class Type(models.TextChoices):
        ADDED = "added"  # a finalizer was added, `seconds` after the object's creation
        REQUESTED = "requested"
        RELEASED = "released"  # a finalizer was removed, `seconds` after the deletion was requested
        GONE = "gone"  # deleted; recorded only for objects seen Terminating, workloads and RBAC objects
        SCALED = "scaled"  # a workload's replicas went from `before` to `after`

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False)
    uid = models.CharField(max_length=253)
    group = models.CharField(max_length=253, blank=True)
    kind = models.CharField(max_length=253)
    scope = models.CharField(max_length=253, blank=True)
    type = models.CharField(max_length=10, choices=Type.choices)
    at = models.DateTimeField()
    witnessed = models.BooleanField(default=True)  # False if a later list found it, so its time is inexact
    finalizer = models.CharField(max_length=317, blank=True)
    seconds = models.FloatField(null=True)
    before = models.IntegerField(null=True)
    after = models.IntegerField(null=True)

    class Meta:
        indexes = [
            models.Index(fields=["uid"], name="event_by_object"),
            models.Index(fields=["cluster", "type", "finalizer", "at"], name="event_by_finalizer"),
            models.Index(fields=["at"], name="event_by_time"),
        ]
