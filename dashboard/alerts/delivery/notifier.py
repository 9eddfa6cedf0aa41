"""Decides which message each receiver needs about one alert, and queues it in the outbox."""

from __future__ import annotations

from datetime import datetime

import msgspec
from msgspec.structs import replace

from dashboard.alerts.delivery import flood_limit, text
from dashboard.alerts.delivery.ledger import Ledger
from dashboard.alerts.delivery.message import CRITICAL, Event, Message
from dashboard.alerts.delivery.routes import RouteMatch, match_receivers
from dashboard.alerts.evaluation.conditions import AlertCondition
from dashboard.alerts.evaluation.members import UNCONFIRMED
from dashboard.alerts.models import Acknowledgement, Alert, Recipient, all_covered
from dashboard.alerts.receivers import PAGERS


class Notifier:
    def __init__(self, alert: Alert, condition: AlertCondition | None, ledger: Ledger) -> None:
        self.alert, self.condition, self.ledger = alert, condition, ledger
        self.now, self.config, self.types = ledger.now, ledger.config, ledger.types
        self.recipients = ledger.recipients[alert.id]
        self.deadlines: list[datetime] = []

    def notify(self, condition: AlertCondition) -> None:
        silences = condition.batch.silences(self.alert)
        acknowledgements = self.ledger.acknowledgements[self.alert.id]
        self.deadlines += [silence.expires for silence in silences]
        unwanted = set(self.ledger.withheld[self.alert.id])
        for name, routed in condition.receivers(silences).items():
            if self._is_acknowledged(name, {member.scope for member in routed.members}, acknowledgements):
                self._acknowledge(name)
                continue
            unwanted.discard(name)
            if name not in self.recipients:
                self._fire(name, condition, routed)
            elif event := self._next_event(name):
                self._send(name, condition.message(event, routed.members, routed.scope))
        for name in unwanted:
            self.ledger.drop_withheld(self.alert, name, flood_limit.UNWANTED)

    def drop_silenced(self, condition: AlertCondition) -> None:
        """Take a silenced alert out of the floods' summaries. This is for an alert that cannot be evaluated."""
        if (withheld := self.ledger.withheld[self.alert.id]) and (silences := condition.batch.silences(self.alert)):
            for name in withheld.keys() - condition.receivers(silences).keys():
                self.ledger.drop_withheld(self.alert, name, flood_limit.UNWANTED)

    def _fire(self, name: str, condition: AlertCondition, routed: RouteMatch) -> None:
        """Queue the receiver's first message, unless its flood limit holds that back."""
        earlier, allowance = self.ledger.withheld[self.alert.id].get(name), self.ledger.allowances.get(name)
        # An alert that has turned critical since it was held back counts as a new one.
        again = earlier is not None and earlier.message.severity == self.alert.severity
        admitted = not allowance or allowance.admit(self.alert.severity, condition.code, was_withheld=again)
        if again and not admitted:
            return
        self.ledger.drop_withheld(self.alert, name, flood_limit.SUPERSEDED)
        message = condition.message(Event.FIRING, routed.members, routed.scope)
        if admitted:
            self._send(name, message)
        else:
            self.ledger.withhold(self.alert, name, message)

    def _is_acknowledged(self, name: str, scopes: set[str], acknowledgements: list[Acknowledgement]) -> bool:
        """Return True if the receiver's part is acknowledged. Only an escalation's first message can be left out."""
        if name not in self.recipients and self.alert.severity != CRITICAL:
            return False
        # An incident that keeps spreading must not keep paging the people who acknowledged all of it.
        whole = (ack for ack in acknowledgements if not ack.namespaces)
        return all_covered(scopes, acknowledgements) or any(any(map(ack.covers, scopes)) for ack in whole)

    def _next_event(self, name: str) -> Event | None:
        recipient = self.recipients[name]
        if recipient.message.severity != self.alert.severity:
            return Event.ESCALATED
        if self.types[name] == "alertmanager":
            return Event.KEEPALIVE
        if not self.config.remind_every:
            return None
        if (remind_at := recipient.told + self.config.remind_every) > self.now:
            self.deadlines.append(remind_at)
            return None
        if (self.alert.id, name) in self.ledger.pending:  # repeats must not pile up while a receiver is down
            self.deadlines.append(self.now + self.config.remind_every)
            return None
        return Event.REMINDER

    def _acknowledge(self, name: str) -> None:
        recipient = self.recipients.get(name)
        if recipient and self.types[name] == "pagerduty" and not recipient.acknowledged:
            self.ledger.enqueue(self.alert, name, replace(recipient.message, event=Event.ACKNOWLEDGED, at=self.now))
            recipient.acknowledged = True
            self.ledger.store(recipient)

    def end(self) -> None:
        """Send the final message to every receiver that got the alert, regardless of current routes and silences."""
        self.end_withheld()
        for name, recipient in list(self.recipients.items()):
            if self._end_for(name, recipient):
                self.ledger.remove(recipient)

    def end_withheld(self) -> None:
        """Take the alert out of every flood's summary. Those receivers never got it, so they get no final message."""
        for name in list(self.ledger.withheld[self.alert.id]):
            self.ledger.drop_withheld(self.alert, name, flood_limit.ENDED)

    def end_as_replaced(self) -> None:
        """Close the alert at every receiver. That includes pagers, because nobody can fix the old cluster's objects."""
        self.end_withheld()
        for name, recipient in list(self.recipients.items()):
            last = recipient.message
            summary = text.replaced(last.cluster, last.summary, about_objects=self.alert.type == Alert.Type.INCIDENT)
            closed = replace(last, event=Event.CLOSED, at=self.now, summary=summary, replaced=True)
            self._send(name, replace(closed, advice="", destroys=(), destroys_count=0))
            self.ledger.remove(recipient)

    def _end_for(self, name: str, recipient: Recipient) -> bool:
        """Queue the receiver's final message if it is due. Return False if a pager's alert must stay open for now."""
        condition, last, pager = self.condition, recipient.message, self.types.get(name) in PAGERS
        members = condition.members if condition else []
        matched = match_receivers(self.alert.cluster, members, last.severity, condition.routed_as) if condition else {}
        if routed := matched.get(name):
            members = routed.members
        event = Event.RESOLVED if condition and all(member.finished for member in members) else Event.CLOSED
        if condition and routed:
            message = replace(condition.message(event, members, routed.scope), severity=last.severity)
        else:
            prefix = "Resolved" if event is Event.RESOLVED else "Ended, but some objects may not be deleted"
            message = replace(last, event=event, at=self.now, summary=f"{prefix}: {last.summary}", advice="")
        # A pager can only end an alert as "resolved", so wait until it has another alert for the remaining objects.
        if (
            pager
            and condition
            and not condition.covered_by_other_alerts([member for member in members if member.remains], name)
        ):
            if self.types[name] == "alertmanager":
                self._send(name, replace(message if routed else last, event=Event.KEEPALIVE, at=self.now))
            return False
        unknown = not condition or any(member.state == UNCONFIRMED for member in members)
        if not (pager and unknown):
            self._send(name, message)
        return True

    def _send(self, name: str, message: Message) -> None:
        """Queue the message. A keepalive is only stored, for the next time that all alerts are repeated."""
        if recipient := self.recipients.get(name):
            labels, severities = recipient.message.labels, recipient.message.severities
        else:
            recipient = Recipient(alert_id=self.alert.id, receiver=name)
            candidates = {"namespace": message.namespaces, "team": message.teams}
            labels, severities = {label: values[0] for label, values in candidates.items() if len(values) == 1}, ()
        message = replace(message, labels=labels, severities=tuple(dict.fromkeys((*severities, message.severity))))
        recipient.body = msgspec.json.encode(message).decode()
        if message.event is not Event.KEEPALIVE:
            self.ledger.enqueue(self.alert, name, message)
            recipient.told, recipient.refreshed, recipient.acknowledged = self.now, self.now, False
        self.ledger.store(recipient)
        if self.config.remind_every:
            self.deadlines.append(self.now + self.config.remind_every)
