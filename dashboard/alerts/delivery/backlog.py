"""Logs that a receiver's messages are waiting too long, and when they no longer are."""

from __future__ import annotations

import logging
from datetime import timedelta

from django.utils import timezone

from dashboard.alerts.delivery import outbox
from dashboard.alerts.delivery.text import counted
from limbo.config.durations import say_duration

log = logging.getLogger(__name__)

LATE = timedelta(minutes=1)


class BacklogLog:
    def __init__(self) -> None:
        self._late: set[str] = set()

    def check(self) -> None:
        """Log one line for each receiver that has a backlog. Call this once a minute."""
        now = timezone.now()
        late = {name: queue for name, queue in outbox.queues().items() if now - queue.oldest >= LATE}
        for name, queue in late.items():
            waiting, age = counted(queue.messages, "message"), say_duration(now - queue.oldest)
            log.warning("Delivery to %s is behind: %s queued, the oldest for %s.", name, waiting, age)
        for name in self._late - late.keys():
            log.info("Delivery to %s has caught up.", name)
        self._late = set(late)
