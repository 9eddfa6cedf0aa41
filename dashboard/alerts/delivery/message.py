"""The content of a notification, before it is converted to a receiver's format."""

from __future__ import annotations

from datetime import datetime
from enum import StrEnum

from msgspec import Struct

WARNING = "warning"
CRITICAL = "critical"
FLOOD_CAUSE = "alert-flood"


class Event(StrEnum):
    FIRING = "firing"
    ESCALATED = "escalated"
    REMINDER = "reminder"
    KEEPALIVE = "keepalive"  # Alertmanager only: it expires alerts that are not repeated
    ACKNOWLEDGED = "acknowledged"  # PagerDuty only
    RESOLVED = "resolved"  # all of the receiver's objects were deleted
    CLOSED = "closed"  # the cause ended, but some deletions were not confirmed as finished
    FLOOD = "flood"  # chat and pagers only: the summary of the alerts that the flood limit holds back
    DIGEST = "digest"
    TEST = "test"


ENDS = (Event.RESOLVED, Event.CLOSED)


class Message(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One notification. Its text has names in `backticks`, and may quote a cluster, so each format must escape it."""

    event: Event
    at: datetime
    since: datetime
    token: str  # the same in every message of one alert
    cluster: str
    cause: str
    summary: str
    url: str
    severity: str = WARNING
    advice: str = ""
    destroys: tuple[str, ...] = ()  # a few of the things that are lost if the deletions finish
    destroys_count: int = 0
    details: tuple[str, ...] = ()  # a few of the objects, or a digest's lines
    count: int = 0
    kinds: dict[str, int] = {}
    namespaces: tuple[str, ...] = ()
    teams: tuple[str, ...] = ()
    alert: int | None = None
    incident: int | None = None
    culprit: str = ""
    confidence: str = ""
    replaced: bool = False  # the alert is closed because its cluster was replaced
    # Alertmanager identifies an alert by its labels, so they never change, and earlier severities are kept.
    labels: dict[str, str] = {}
    severities: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        loss = f"Finishing the deletion destroys {'; '.join(self.destroys)}." if self.destroys and self.advice else ""
        return " ".join(filter(None, (self.summary, loss, self.advice)))
