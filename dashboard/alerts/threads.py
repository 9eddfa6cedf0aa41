"""The two threads of each worker that evaluate alerts and start their delivery.

They are not Celery tasks, because diagnosis can occupy every thread of Celery's pool just when there is most to report.
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable

from django.db import connection

from dashboard.alerts.delivery import sender
from dashboard.alerts.delivery.backlog import BacklogLog
from dashboard.alerts.evaluation.evaluator import Sweeper

log = logging.getLogger(__name__)

EVERY = 2  # seconds, unless the thread's event is set sooner
BACKLOG_EVERY = 60

sweep_now, deliver_now = threading.Event(), threading.Event()


def start() -> None:
    backlog, check_at = BacklogLog(), 0.0

    def deliver() -> None:
        nonlocal check_at
        sender.dispatch()
        if time.monotonic() >= check_at:
            check_at = time.monotonic() + BACKLOG_EVERY
            backlog.check()

    for name, work, wake in (
        ("alert sweep", Sweeper(deliver_now.set).sweep, sweep_now),
        ("alert delivery", deliver, deliver_now),
    ):
        threading.Thread(target=_repeat, args=(name, work, wake), name=name, daemon=True).start()


def _repeat(name: str, work: Callable[[], None], wake: threading.Event) -> None:
    failing = False
    while True:
        wake.wait(EVERY)
        wake.clear()
        try:
            work()
            failing = False
        except Exception:
            if not failing:
                log.exception("The %s failed. It is retried every %d s.", name, EVERY)
            failing = True
            connection.close()  # it may be broken, if the database has restarted
