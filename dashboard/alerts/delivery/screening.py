"""Holds or drops queued messages that should no longer be sent, just before they would be."""

from __future__ import annotations

from datetime import timedelta

from django.utils import timezone

from dashboard.alerts.delivery import outbox
from dashboard.alerts.delivery.message import ENDS, Event
from dashboard.alerts.evaluation.batch import Batch
from dashboard.alerts.evaluation.conditions import condition_of
from dashboard.alerts.evaluation.digest import silenced_receivers
from dashboard.alerts.models import Alert, Delivery, Silence
from dashboard.alerts.receivers import PAGERS
from dashboard.findings.broadcast import announce
from limbo.config.schema import Receiver

# How often to check whether a held message is still silenced.
HOLD_FOR = timedelta(seconds=15)


def sendable(receiver: Receiver, deliveries: list[Delivery]) -> list[Delivery]:
    """Return the deliveries to send now. The others are dropped, or held until a silence ends."""
    if pointless := _ending_unsent_alerts(receiver, deliveries):
        outbox.drop("The receiver never got the alert that this message ends.", id__in=pointless)
    if silenced := _silenced(receiver, deliveries):
        _hold(silenced)
    return [each for each in deliveries if each.id not in pointless and each not in silenced]


def _ending_unsent_alerts(receiver: Receiver, deliveries: list[Delivery]) -> set[int]:
    """Return the IDs of the messages that end an alert whose other messages were all dropped.

    Pagers get them anyway. They ignore an unknown alert, and an attempt that seemed to fail may have reached them.
    """
    ends = {each.alert_id: each.id for each in deliveries if each.alert_id and each.event in ENDS}
    if not ends or receiver.type in PAGERS:
        return set()
    tried = Delivery.objects.filter(alert__in=ends, state__in=(Delivery.State.SENT, Delivery.State.FAILED))
    told = set(tried.filter(receiver=receiver.name).values_list("alert", flat=True))
    return {pk for alert_id, pk in ends.items() if alert_id not in told}


def _silenced(receiver: Receiver, deliveries: list[Delivery]) -> list[Delivery]:
    """Return the deliveries for which silences now cover everything that was routed to the receiver."""
    # A held escalation would block Alertmanager's keepalives, and it would then report a false recovery.
    events = (Event.FIRING,) if receiver.type == "alertmanager" else (Event.FIRING, Event.ESCALATED, Event.REMINDER)
    silenced = []
    for cluster_id in set(Silence.objects.active().values_list("cluster", flat=True)):
        if not (own := [each for each in deliveries if each.cluster_id == cluster_id]):
            continue
        by_alert = {each.alert_id: each for each in own if each.alert_id and each.event in events}
        batch = Batch(cluster_id, list(Alert.objects.filter(id__in=by_alert)), timezone.now())
        for alert in batch.alerts:
            silences, condition = batch.silences(alert), condition_of(alert, batch)
            if silences and condition:
                by_alert[alert.id].alert = alert
                if receiver.name in condition.receivers([]).keys() - condition.receivers(silences).keys():
                    silenced.append(by_alert[alert.id])
        digests = [each for each in own if each.event == Event.DIGEST]
        if digests and receiver.name in silenced_receivers(batch.cluster):
            silenced += digests
    return silenced


def _hold(deliveries: list[Delivery]) -> None:
    """Keep silenced messages until the silence ends, unless they would be of no use by then."""
    useless = [each.id for each in deliveries if each.event == Event.REMINDER or (each.alert and each.alert.ended)]
    outbox.drop("It was silenced before it could be sent.", id__in=useless)
    rest = outbox.pending().filter(id__in=[each.id for each in deliveries])
    rest.update(due=timezone.now() + HOLD_FOR, outcome=Delivery.HELD)
    if not all(each.held for each in deliveries):
        announce("alerts")
