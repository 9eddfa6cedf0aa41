"""What the receivers have been told about a batch of alerts. It is read and written with one query for each table."""

from __future__ import annotations

from collections import defaultdict
from datetime import datetime
from functools import cached_property

import msgspec

from dashboard import runtime
from dashboard.alerts.delivery import flood_limit, outbox
from dashboard.alerts.delivery.message import Message
from dashboard.alerts.models import Acknowledgement, Alert, Delivery, Flood, Recipient, row_without_id
from watcher.store import bulk


class Ledger:
    """Collects changes until `save`, which must run in the transaction that saves the alerts."""

    def __init__(self, alerts: list[Alert], now: datetime) -> None:
        self.now, self.config = now, runtime.config().alerts
        self.types = {receiver.name: receiver.type for receiver in self.config.receivers}
        self.allowances = flood_limit.allowances(self.config.receivers, now)
        self._ids = [alert.id for alert in alerts if alert.fired]  # the others have none of these rows
        self._new: list[Delivery] = []
        self._changed: dict[tuple[int, str], Recipient] = {}
        self._removed: list[int] = []
        self._dropped: dict[str, list[int]] = defaultdict(list)  # by outcome
        self._floods: set[str] = set()

    @cached_property
    def recipients(self) -> dict[int, dict[str, Recipient]]:
        found: dict[int, dict[str, Recipient]] = defaultdict(dict)
        for recipient in Recipient.objects.filter(alert__in=self._ids):
            found[recipient.alert_id][recipient.receiver] = recipient
        return found

    @cached_property
    def withheld(self) -> dict[int | None, dict[str, Delivery]]:
        found: dict[int | None, dict[str, Delivery]] = defaultdict(dict)
        for delivery in outbox.withheld().filter(alert__in=self._ids).only("alert", "receiver", "body"):
            found[delivery.alert_id][delivery.receiver] = delivery
        return found

    @cached_property
    def acknowledgements(self) -> dict[int, list[Acknowledgement]]:
        found = defaultdict(list)
        for acknowledgement in Acknowledgement.objects.filter(alert__in=self._ids):
            found[acknowledgement.alert_id].append(acknowledgement)
        return found

    @cached_property
    def pending(self) -> set[tuple[int | None, str]]:
        """Return each alert and receiver that has a message in the outbox."""
        return set(outbox.pending().filter(alert__in=self._ids).values_list("alert", "receiver"))

    def enqueue(self, alert: Alert, receiver: str, message: Message) -> Delivery:
        delivery = Delivery(
            alert_id=alert.id,
            cluster_id=alert.cluster_id,
            receiver=receiver,
            event=message.event,
            body=msgspec.json.encode(message).decode(),
            created=self.now,
            due=self.now,
        )
        self._new.append(delivery)
        return delivery

    def withhold(self, alert: Alert, receiver: str, message: Message) -> None:
        delivery = self.enqueue(alert, receiver, message)
        delivery.state, delivery.outcome = Delivery.State.WITHHELD, flood_limit.WITHHELD
        self._floods.add(receiver)

    def drop_withheld(self, alert: Alert, receiver: str, outcome: str) -> None:
        if delivery := self.withheld[alert.id].pop(receiver, None):
            self._dropped[outcome].append(delivery.id)
            self._floods.add(receiver)

    def store(self, recipient: Recipient) -> None:
        self.recipients[recipient.alert_id][recipient.receiver] = recipient
        self._changed[recipient.alert_id, recipient.receiver] = recipient

    def remove(self, recipient: Recipient) -> None:
        del self.recipients[recipient.alert_id][recipient.receiver]
        self._changed.pop((recipient.alert_id, recipient.receiver), None)
        self._removed.append(recipient.id)

    def save(self) -> bool:
        """Write the changes. Return True if any delivery was added or dropped."""
        bulk.insert(Delivery, [row_without_id(delivery) for delivery in self._new])
        bulk.insert(
            Recipient, [row_without_id(row) for row in self._changed.values()], replace=["alert_id", "receiver"]
        )
        if self._removed:
            Recipient.objects.filter(id__in=self._removed).delete()
        for outcome, ids in self._dropped.items():
            Delivery.objects.filter(id__in=ids).update(state=Delivery.State.DROPPED, finished=self.now, outcome=outcome)
        floods = [Flood(receiver=name, due=self.now) for name in sorted(self._floods)]
        Flood.objects.bulk_create(floods, update_conflicts=True, unique_fields=["receiver"], update_fields=["due"])
        return bool(self._new or self._dropped)
