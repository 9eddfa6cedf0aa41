"""Messages wait in the database until their receiver has accepted them."""

from __future__ import annotations

from datetime import datetime
from typing import NamedTuple

import msgspec
from django.db.models import Case, Count, Exists, Min, OuterRef, QuerySet, When
from django.utils import timezone

from dashboard.alerts.delivery.message import Event, Message
from dashboard.alerts.models import Delivery


class Queue(NamedTuple):
    messages: int
    oldest: datetime


def enqueue(receiver: str, message: Message, *, cluster_id: int | None = None) -> Delivery:
    """Queue a message that belongs to no alert. Call this in the transaction that records the change."""
    body = msgspec.json.encode(message).decode()
    return Delivery.objects.create(cluster_id=cluster_id, receiver=receiver, event=message.event, body=body)


def pending() -> QuerySet[Delivery]:
    return Delivery.objects.filter(state=Delivery.State.PENDING)


def withheld() -> QuerySet[Delivery]:
    return Delivery.objects.filter(state=Delivery.State.WITHHELD)


def queues() -> dict[str, Queue]:
    """Return the queue of each receiver that has one, without the messages that wait for a silence to end."""
    rows = pending().exclude(outcome=Delivery.HELD).values_list("receiver").annotate(Count("id"), Min("created"))
    return {name: Queue(count, oldest) for name, count, oldest in rows}


def drop(reason: str, **filters: object) -> None:
    """Give up on the pending deliveries that match, without trying to send them."""
    pending().filter(**filters).update(state=Delivery.State.DROPPED, finished=timezone.now(), outcome=reason)


def ready(now: datetime) -> QuerySet[Delivery]:
    """Return the deliveries that can be sent now. Messages for the same alert and receiver stay in order.

    A test goes first, because someone is waiting for it.
    """
    earlier = pending().filter(alert=OuterRef("alert"), receiver=OuterRef("receiver"), id__lt=OuterRef("id"))
    return (
        pending()
        .filter(~Exists(earlier), due__lte=now)
        .order_by(Case(When(event=Event.TEST, then=0), default=1), "due", "id")
    )
