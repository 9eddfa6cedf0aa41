"""Repeats the open alerts to Alertmanager, even silenced ones. It would otherwise mark them resolved.

One row in the outbox stands for all of a receiver's alerts, so that thousands of them cost a few requests.
"""

from __future__ import annotations

from collections.abc import Iterator

import msgspec
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from dashboard import runtime
from dashboard.alerts.delivery import outbox
from dashboard.alerts.delivery.message import Event, Message
from dashboard.alerts.models import Alert, Recipient, new_token
from dashboard.alerts.receivers.alertmanager import KEEPALIVE

PER_REQUEST = 200  # well under the 1 MB that a proxy usually allows


def enqueue() -> None:
    """Queue a keepalive for each Alertmanager that has open alerts, unless its last one is still queued."""
    now = timezone.now()
    for name in (receiver.name for receiver in runtime.config().alerts.receivers if receiver.type == "alertmanager"):
        queued = outbox.pending().filter(receiver=name, event=Event.KEEPALIVE)
        if _recipients(name).exists() and not queued.exists():
            message = Message(
                event=Event.KEEPALIVE,
                at=now,
                since=now,
                token=new_token(),
                cluster="",
                cause="keepalive",
                summary="This repeats every open alert, so that Alertmanager does not resolve it.",
                url=runtime.link("alerts"),
            )
            outbox.enqueue(name, message)


def messages(receiver: str) -> Iterator[list[Message]]:
    """Yield the latest message of each alert, in lists that fit in one request."""
    bodies, decode = list(_recipients(receiver).values_list("body", flat=True)), msgspec.json.Decoder(Message).decode
    for start in range(0, len(bodies), PER_REQUEST):
        yield [decode(body) for body in bodies[start : start + PER_REQUEST]]


def _recipients(receiver: str) -> QuerySet[Recipient]:
    """Leave out an alert that was just sent. Also one whose message is queued, because a silence may hold that."""
    queued = outbox.pending().filter(receiver=receiver, alert=OuterRef("alert"))
    return Recipient.objects.filter(
        ~Exists(queued),
        receiver=receiver,
        refreshed__lte=timezone.now() - KEEPALIVE,
        alert__state__in=(Alert.State.FIRING, Alert.State.CLOSED),
    )
