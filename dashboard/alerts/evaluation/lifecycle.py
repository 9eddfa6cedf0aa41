"""Moves alerts through their states: waiting, firing, critical, and then resolved or closed."""

from __future__ import annotations

from datetime import datetime, timedelta
from itertools import groupby

from django.db import transaction
from django.utils import timezone

from dashboard.accounts.permissions.scope import Scope
from dashboard.alerts.delivery.ledger import Ledger
from dashboard.alerts.delivery.message import CRITICAL, Event
from dashboard.alerts.delivery.notifier import Notifier
from dashboard.alerts.evaluation.batch import Batch
from dashboard.alerts.evaluation.conditions import AlertCondition, condition_of
from dashboard.alerts.models import Alert, Recipient
from dashboard.findings.broadcast import announce
from watcher.store import bulk

# Alerts in one transaction. They share their queries, and hold SQLite's write lock for about 0.1 s.
BATCH = 100
# Re-evaluate at least this often, for changes that the stamp misses, such as a label that a route matches on.
RECHECK = timedelta(minutes=10)
# How often to re-evaluate an alert that is waiting for something else.
POLL = timedelta(seconds=10)
SLOWEST_POLL = timedelta(seconds=30)
# If an evaluation is this overdue, Limbo itself was down.
OVERDUE = timedelta(minutes=1)
# How long to wait for objects to be deleted after the cause ends. Longer than the slowest built-in threshold.
FINISH_WITHIN = timedelta(hours=1)


def advance(cluster_id: int, stamps: dict[int, str], up_to_date: bool) -> bool:
    """Evaluate the alerts that have these IDs, and store their new stamps. Call this in a transaction.

    The stamps assume that the cluster is `up_to_date`, or is not. If that has changed, do nothing and return False.
    """
    alerts = list(Alert.objects.select_for_update().filter(id__in=stamps, ended=None).order_by("id"))
    batch = Batch(cluster_id, alerts, timezone.now())
    if batch.up_to_date != up_to_date:
        return False
    batch.follow_recurrences()
    ledger, changed = Ledger(alerts, batch.now), False
    for alert in alerts:
        before = (alert.state, alert.severity, alert.cleared, alert.stamp)
        Transition(alert, batch, ledger).apply()
        alert.stamp = stamps[alert.id]
        changed |= before != (alert.state, alert.severity, alert.cleared, alert.stamp)
    bulk.insert(Alert, [bulk.row_of(alert) for alert in alerts], replace=["id"])
    if unfired := [alert.id for alert in alerts if alert.ended and not alert.fired]:
        Alert.objects.filter(id__in=unfired).delete()
    if ledger.save() or changed:
        announce("alerts")
    return True


def release_pagers() -> None:
    """Resolve the pages that stayed open after their alert closed, once their objects are deleted or alerted on."""
    rows = Recipient.objects.filter(alert__state=Alert.State.CLOSED).values_list("alert__cluster", "alert")
    for cluster_id, group in groupby(sorted(set(rows)), key=lambda row: row[0]):
        ids = [alert_id for _, alert_id in group]
        for start in range(0, len(ids), BATCH):
            _release(cluster_id, ids[start : start + BATCH])


@transaction.atomic
def _release(cluster_id: int, ids: list[int]) -> None:
    alerts = list(Alert.objects.select_for_update().filter(id__in=ids).order_by("id"))
    batch = Batch(cluster_id, alerts, timezone.now())
    ledger = Ledger(alerts, batch.now)
    for alert in alerts:
        if alert.about_replaced_cluster:
            Notifier(alert, None, ledger).end_as_replaced()
        elif alert.cluster.active:
            Notifier(alert, condition_of(alert, batch), ledger).end()
        else:
            alert.recipients.all().delete()
    ledger.save()


class Transition:
    def __init__(self, alert: Alert, batch: Batch, ledger: Ledger) -> None:
        self.alert, self.batch, self.ledger, self.now = alert, batch, ledger, batch.now
        self.deadlines = [self.now + RECHECK]

    def apply(self) -> None:
        alert = self.alert
        if alert.about_replaced_cluster:  # first, because the new cluster may have an incident with the same key
            Notifier(alert, None, self.ledger).end_as_replaced()
            alert.state, alert.ended = Alert.State.REPLACED, self.now
            return
        if alert.type != Alert.Type.INCIDENT and alert.state == Alert.State.WAITING and self.now - alert.due > OVERDUE:
            # Every cluster is briefly stale after Limbo starts, so the time that Limbo was down must not count.
            alert.opened = self.now
        if not alert.cluster.active:
            Notifier(alert, None, self.ledger).end_withheld()
            alert.state, alert.ended = Alert.State.WITHDRAWN, self.now
            return
        condition = condition_of(alert, self.batch)
        notifier = Notifier(alert, condition, self.ledger)
        if not (condition.can_evaluate() if condition else alert.cluster.fresh):
            alert.cleared = None
            if condition:
                notifier.drop_silenced(condition)
            if condition and condition.up_to_date:
                self.deadlines.append(self.now + POLL)
        elif condition and condition.present():
            self._while_present(condition, notifier)
        else:
            self._once_cleared(condition, notifier)
        alert.due = min(self.deadlines + notifier.deadlines)

    def _reached(self, moment: datetime | None) -> bool:
        if moment and moment > self.now:
            self.deadlines.append(moment)
        return moment is not None and moment <= self.now

    def _while_present(self, condition: AlertCondition, notifier: Notifier) -> None:
        alert = self.alert
        alert.cleared = None
        fires_at = condition.fires_at()
        if fires_at is None:
            self.deadlines.append(self.now + POLL)
        if not self._reached(fires_at) or not condition.members:
            return
        if alert.state == Alert.State.WAITING:
            alert.state, alert.fired, alert.first_incident = Alert.State.FIRING, self.now, alert.incident_id
        if self._reached(condition.critical_at()):
            alert.severity = CRITICAL
        alert.summary = condition.summary(Event.FIRING, condition.members, Scope(everything=True)).replace("\0", "")
        notifier.notify(condition)

    def _once_cleared(self, condition: AlertCondition | None, notifier: Notifier) -> None:
        alert = self.alert
        alert.cleared = alert.cleared or self.now
        if condition and not self._reached(alert.cleared + condition.config.resolve_wait):
            return
        if (
            condition
            and alert.fired
            and condition.outcome_pending()
            and not self._reached(alert.cleared + FINISH_WITHIN)
        ):
            # Poll, because no signal is sent when the last object is deleted or joins another alert. Do so less
            # often as time passes, because thousands of alerts may be waiting.
            self.deadlines.append(self.now + min((self.now - alert.cleared) / 5, SLOWEST_POLL))
            return
        notifier.end()
        finished = condition and all(member.finished for member in condition.members)
        alert.state, alert.ended = Alert.State.RESOLVED if finished else Alert.State.CLOSED, self.now
        if alert.cluster.replaced_since(alert.opened):  # a stale cluster that did not come back
            alert.state = Alert.State.REPLACED
