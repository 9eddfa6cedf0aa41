"""Decides which new alerts a chat or pager receiver gets, and which are held back for one summary.

Only an alert's first message is limited. A receiver that got it also gets all of the later ones.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from functools import cached_property

from django.db.models import Count

from dashboard.alerts.delivery import outbox
from dashboard.alerts.delivery.message import CRITICAL, Event
from dashboard.alerts.models import Delivery
from limbo.config.schema import FLOOD_LIMITED, Receiver

# The outcomes of a delivery that was held back.
WITHHELD = "Held back by the receiver's flood limit, and counted in its summary."
SUPERSEDED = "Held back by the receiver's flood limit. A later message replaces it."
ENDED = "Held back by the receiver's flood limit until the alert ended."
UNWANTED = "Held back by the receiver's flood limit until the alert was silenced, acknowledged or routed elsewhere."


class Allowance:
    """One receiver's limit. Each severity is counted separately, so that warnings never keep out a critical alert."""

    def __init__(self, receiver: Receiver, now: datetime) -> None:
        self.receiver, self.now = receiver, now

    def admit(self, severity: str, cause: str, *, was_withheld: bool) -> bool:
        """Return True if the alert may be sent, and count it."""
        sent = self._sent[severity]
        if was_withheld:
            admitted = severity in self.releasable and len(sent) < self.receiver.flood_limit
        else:
            # A flood of one cause must not hide a different emergency. There are few causes, so this is bounded.
            admitted = len(sent) < self.receiver.flood_limit or (severity == CRITICAL and cause not in sent)
        if admitted:
            sent.append(cause)
        return admitted

    @cached_property
    def releasable(self) -> set[str]:
        """Return the severities whose withheld alerts would all fit in the limit.

        Sending a few in each window would page someone for as long as the flood lasts.
        """
        counts = outbox.withheld().filter(receiver=self.receiver.name).values_list("alert__severity")
        return {
            severity
            for severity, count in counts.annotate(Count("id"))
            if count + len(self._sent[severity]) <= self.receiver.flood_limit
        }

    @cached_property
    def _sent(self) -> dict[str, list[str]]:
        """Return the cause of each alert that was queued within the window, by severity."""
        recent = Delivery.objects.filter(
            receiver=self.receiver.name, event=Event.FIRING, created__gt=self.now - self.receiver.flood_window
        )
        causes = defaultdict(list)
        for delivery in recent.exclude(state__in=(Delivery.State.WITHHELD, Delivery.State.DROPPED)).only("body"):
            causes[delivery.message.severity].append(delivery.message.cause)
        return causes


def allowances(receivers: Iterable[Receiver], now: datetime) -> dict[str, Allowance]:
    """Return the allowance of each receiver that has a limit, by name."""
    return {each.name: Allowance(each, now) for each in receivers if each.type in FLOOD_LIMITED and each.flood_limit}
