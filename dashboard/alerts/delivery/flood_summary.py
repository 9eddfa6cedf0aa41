"""Sends one summary for the alerts that a receiver's flood limit holds back, and resolves it when none is left.

A summary counts only alerts that were routed to its receiver, and names no object or namespace.
"""

from __future__ import annotations

import logging
from collections import Counter
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import Count, Max, Min
from django.db.models.functions import Coalesce
from django.utils import timezone

from dashboard import runtime
from dashboard.alerts.delivery import flood_limit, outbox, text
from dashboard.alerts.delivery.message import CRITICAL, FLOOD_CAUSE, WARNING, Event, Message
from dashboard.alerts.models import Alert, Flood
from dashboard.findings.broadcast import announce
from limbo.config.durations import say_duration
from limbo.config.schema import Receiver
from limbo.diagnosis.core.text import joined

log = logging.getLogger(__name__)

# A summary waits until no alert has been held back for QUIET, so that its count is complete, but at most LONGEST_WAIT.
QUIET = timedelta(seconds=15)
LONGEST_WAIT = timedelta(minutes=1)
# How often to check whether the window has room for the withheld alerts.
POLL = timedelta(seconds=30)
NAMED = 3  # causes, and clusters


class Group(NamedTuple):
    """A receiver's withheld alerts that share a severity, a cause and a cluster."""

    severity: str
    cause: str
    cluster: str
    alerts: int
    oldest: datetime
    newest: datetime


def due() -> list[Flood]:
    return list(Flood.objects.filter(due__lte=timezone.now()))


def advance(flood: Flood) -> None:
    """Queue the flood's next message if one is due. Only the sweep calls this, in a transaction."""
    now = timezone.now()
    withheld = outbox.withheld().filter(receiver=flood.receiver)
    cause = Coalesce("alert__incident__code", "alert__type")
    rows = withheld.annotate(cause=cause).values_list("alert__severity", "cause", "cluster__name")
    groups = [Group(*row) for row in rows.annotate(Count("id"), Min("created"), Max("created"))]
    allowance = flood_limit.allowances(runtime.config().alerts.receivers, now).get(flood.receiver)
    flood.due = now + POLL
    if allowance and allowance.releasable:
        Alert.objects.filter(id__in=withheld.values("alert"), severity__in=allowance.releasable).make_due()
    # The outbox keeps messages in order only within an alert, so a summary's next message waits for its last one.
    if not outbox.pending().filter(id=flood.delivery_id or 0).exists():
        if not groups:
            _end(flood, now)
            return
        if allowance:
            _while_withholding(flood, allowance.receiver, groups, now)
    flood.save()


def _while_withholding(flood: Flood, receiver: Receiver, groups: list[Group], now: datetime) -> None:
    critical = [group for group in groups if group.severity == CRITICAL]
    remind_every = runtime.config().alerts.remind_every
    if not flood.told or (critical and flood.severity != CRITICAL):
        event, news = Event.ESCALATED if flood.told else Event.FLOOD, critical or groups
        # A flood that turns critical meanwhile does not start the wait again.
        oldest = min(group.oldest for group in (news if flood.told else groups))
        send_at = min(max(group.newest for group in news) + QUIET, oldest + LONGEST_WAIT)
    elif remind_every:
        event, send_at = Event.REMINDER, flood.told + remind_every
    else:
        return
    if send_at > now:
        flood.due = min(flood.due, send_at)
        return
    flood.severity = CRITICAL if critical else flood.severity or WARNING
    total, urgent = sum(group.alerts for group in groups), sum(group.alerts for group in critical)
    causes, clusters = Counter[str](), Counter[str]()
    for group in groups:
        causes[group.cause] += group.alerts
        clusters[group.cluster] += group.alerts
    summary = (
        f"Limbo is holding back {text.counted(total, 'firing alert')} ({urgent:,} critical), because this receiver's "
        f"flood limit is {receiver.flood_limit:,} in {say_duration(receiver.flood_window)}. "
        f"Causes: {_commonest(causes)}. Clusters: {_commonest(clusters)}."
    )
    advice = "See them on Limbo's Alerts page. Those that are still firing are sent once they all fit in the limit."
    _send(flood, event, now, summary, advice, total)
    if event is Event.FLOOD:
        log.warning("The flood limit of %s holds back %s.", receiver.name, text.counted(total, "alert"))


def _end(flood: Flood, now: datetime) -> None:
    if flood.told:
        summary = "Limbo no longer holds back any alert. Each has ended, been sent, or been silenced or acknowledged."
        _send(flood, Event.RESOLVED, now, summary)
    flood.delete()


def _commonest(counts: Counter[str]) -> str:
    ranked = sorted(counts, key=lambda name: (-counts[name], name))
    others = [text.counted(len(ranked) - NAMED, "other")] if len(ranked) > NAMED else []
    return joined([*(f"`{name}` ({counts[name]:,})" for name in ranked[:NAMED]), *others])


def _send(flood: Flood, event: Event, now: datetime, summary: str, advice: str = "", count: int = 0) -> None:
    message = Message(
        event=event,
        at=now,
        since=flood.began,
        token=flood.token,
        cluster="",
        cause=FLOOD_CAUSE,
        severity=flood.severity,
        summary=summary,
        advice=advice,
        url=runtime.link("alerts"),
        count=count,
    )
    flood.delivery, flood.told = outbox.enqueue(flood.receiver, message), now
    announce("alerts")
