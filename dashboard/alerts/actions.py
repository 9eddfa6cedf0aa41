"""Acknowledges and silences alerts, and tests receivers, for the pages and the API.

The caller checks the role, and these functions check the scope. Each change commits together with its audit entry.
With `from_form`, an action that repeats the user's last one returns the same result, because a form may be sent twice.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from dashboard import runtime
from dashboard.accounts.audit.record import storable
from dashboard.accounts.models import User
from dashboard.accounts.refusals import Refusal, cleaned_data
from dashboard.alerts import tasks
from dashboard.alerts.delivery import outbox
from dashboard.alerts.delivery.message import Event, Message
from dashboard.alerts.forms import SilenceForm
from dashboard.alerts.models import Acknowledgement, Alert, Delivery, Silence, new_token
from dashboard.alerts.scoped import ScopedAlert, Viewer
from dashboard.findings.broadcast import announce
from watcher.models import Cluster

_NAMESPACE = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
# An identical silence within this time is the same form, sent again after a double click or Back.
SAME_SILENCE = timedelta(minutes=10)
# Shorter, because people repeat a test on purpose.
SAME_TEST = timedelta(seconds=3)


@contextmanager
def _serialized(viewer: Viewer) -> Iterator[None]:
    """Open a transaction that waits for the user's other ones, so that the second of two clicks sees the first."""
    with transaction.atomic():
        User.objects.select_for_update(no_key=True).get(pk=viewer.user.pk)
        yield


def acknowledge(viewer: Viewer, alert_id: int) -> None:
    """Acknowledge an alert. If the user does not have the whole cluster, this applies only to their namespaces."""
    alert = _manageable_alert(viewer, alert_id)
    if alert.row.state != Alert.State.FIRING:
        raise Refusal(409, "This alert has not fired yet. To keep it from firing, silence it.")
    if alert.acknowledged:
        return
    with _serialized(viewer):
        _, created = Acknowledgement.objects.get_or_create(
            alert=alert.row, by=viewer.user.username, scopes=alert.scopes, defaults={"namespaces": alert.namespaces}
        )
        if created:
            _record(viewer, "alert.acknowledged", f"Alert {alert_id}", alert.row.cluster, alert.namespaces)


def unacknowledge(viewer: Viewer, alert_id: int) -> None:
    alert = _manageable_alert(viewer, alert_id)
    own = [ack.id for ack in alert.acknowledgements if viewer.covers(alert.row.cluster.name, ack.namespaces)]
    if alert.acknowledgements and not own:
        message = "The acknowledgement also covers namespaces outside your scope. Ask an admin."
        raise viewer.actor.refuse(403, message, object=f"Alert {alert_id}")
    with transaction.atomic():
        if Acknowledgement.objects.filter(id__in=own).delete()[0]:
            _record(viewer, "alert.unacknowledged", f"Alert {alert_id}", alert.row.cluster, alert.namespaces)


def silence_alert(viewer: Viewer, alert_id: int, duration: str, reason: str, from_form: bool = False) -> Silence:
    alert = _manageable_alert(viewer, alert_id)
    return _silence(viewer, alert.row.cluster, alert.row.key, alert.namespaces, duration, reason, from_form)


def silence_cluster(
    viewer: Viewer, name: str, namespaces: list[str], duration: str, reason: str, from_form: bool = False
) -> Silence:
    cluster = cluster_to_silence(viewer, name, namespaces)
    return _silence(viewer, cluster, "", sorted(set(namespaces)), duration, reason, from_form)


def cluster_to_silence(viewer: Viewer, name: str, namespaces: list[str]) -> Cluster:
    """Return the named cluster, or raise a refusal if the user may not silence these namespaces in it."""
    cluster = next((cluster for cluster in viewer.clusters.values() if cluster.name == name), None)
    if cluster is None:
        raise Refusal(404, "That cluster does not exist, or is outside your scope. Choose one from the cluster list.")
    if invalid := [namespace for namespace in namespaces if not _NAMESPACE.fullmatch(namespace)]:
        raise Refusal(422, f"{invalid[0][:80]!r} is not a valid namespace name. Use exact names, not patterns.")
    if not viewer.covers(name, namespaces):
        message = "This silence would cover namespaces outside your scope. List only your own namespaces."
        raise viewer.actor.refuse(403, message, object=f"Silence in {name}")
    return cluster


def end_silence(viewer: Viewer, silence_id: int, from_form: bool = False) -> None:
    silence = viewer.silences().filter(id=silence_id).first()
    if silence is None:
        ended = Silence.objects.filter(id=silence_id, expires__lte=timezone.now()).first()
        if from_form and ended and viewer.covers(ended.cluster.name, ended.namespaces):
            return
        raise Refusal(404, f"Silence {silence_id} has ended, does not exist, or is outside your scope.")
    if not viewer.covers(silence.cluster.name, silence.namespaces):
        message = "This silence also covers namespaces outside your scope. Ask an admin to end it."
        raise viewer.actor.refuse(403, message, object=f"Silence {silence_id}")
    with transaction.atomic():
        if Silence.objects.active().filter(id=silence_id).update(expires=timezone.now()):
            _record(viewer, "silence.ended", f"Silence {silence_id}", silence.cluster, silence.namespaces)


def send_test(viewer: Viewer, receiver: str, from_form: bool = False) -> Delivery:
    if receiver not in viewer.receiver_types:
        raise Refusal(404, "That receiver is not in the config file, or is outside your scope.")
    now = timezone.now()
    message = Message(
        event=Event.TEST,
        at=now,
        since=now,
        token=new_token(),
        cluster="",
        cause="test",
        severity="info",
        summary=f"This is a test from Limbo, sent by `{viewer.user.username}`. Nothing is wrong.",
        url=runtime.link("alerts"),
    )
    tests = Delivery.objects.filter(receiver=receiver, event=Event.TEST)
    with _serialized(viewer):
        if from_form and (same := tests.filter(Q(finished=None) | Q(finished__gt=now - SAME_TEST)).last()):
            return same
        if tests.filter(state=Delivery.State.PENDING).exists():
            raise Refusal(409, "A test is already queued for this receiver. Wait for its result.")
        delivery = outbox.enqueue(receiver, message)
        announce("alerts")
        transaction.on_commit(tasks.deliver.delay)
        viewer.actor.record("receiver.tested", object=f"Receiver {receiver}", delivery=delivery.id)
    return delivery


def _manageable_alert(viewer: Viewer, alert_id: int) -> ScopedAlert:
    alert = viewer.alert(alert_id)
    if alert.row.ended:
        raise Refusal(409, "This alert has already ended.")
    if not alert.manageable:
        message = "This alert is about the whole cluster. Ask an admin."
        raise viewer.actor.refuse(403, message, object=f"Alert {alert_id}")
    return alert


def _silence(
    viewer: Viewer, cluster: Cluster, key: str, namespaces: list[str], duration: str, reason: str, from_form: bool
) -> Silence:
    terms = cleaned_data(SilenceForm({"duration": duration, "reason": storable(reason)}), 422)
    silence = Silence(cluster=cluster, key=key, namespaces=namespaces, reason=terms["reason"], by=viewer.user.username)
    silence.expires = silence.at + terms["duration"]
    recent = Silence.objects.active().filter(cluster=cluster, by=silence.by, at__gt=silence.at - SAME_SILENCE)
    identical = recent.filter(key=key, namespaces=namespaces, reason=silence.reason)
    with _serialized(viewer):
        for same in identical if from_form else ():
            if same.expires - same.at == terms["duration"]:
                return same
        silence.save()
        fields = {"reason": silence.reason, "expires": silence.expires, "key": key}
        _record(viewer, "silence.created", f"Silence {silence.id}", cluster, namespaces, **fields)
    return silence


def _record(viewer: Viewer, action: str, about: str, cluster: Cluster, namespaces: list[str], **fields: Any) -> None:
    """Write the audit entry, and mark the cluster's open alerts to be evaluated again."""
    Alert.objects.filter(cluster=cluster, ended=None).make_due()
    announce("alerts")
    scope = namespaces[0] if len(namespaces) == 1 else ""
    viewer.actor.record(action, object=about, cluster=cluster.name, scope=scope, namespaces=namespaces, **fields)
