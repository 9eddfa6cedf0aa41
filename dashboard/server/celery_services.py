"""Runs Celery's worker and beat as services."""

from __future__ import annotations

import threading
from typing import Any

from celery import beat, signals
from celery.worker import state
from django.db import connection

from dashboard.alerts import threads as alert_threads
from dashboard.celery import app, conditions
from dashboard.common import env
from dashboard.server import broker
from dashboard.server.services import ManagedService

# Every periodic task first runs within this time, so that frequent restarts cannot postpone it forever.
_FIRST_RUN_SECONDS = 60


def _drop_dead_connection(**_: object) -> None:
    """Close a broken connection. Threads reuse theirs (CELERY_DB_REUSE_MAX), and the database may restart."""
    if connection.connection is not None and (connection.errors_occurred or not connection.is_usable()):
        connection.close()


class Worker(ManagedService):
    """A Celery worker. It uses threads, because its tasks mostly wait for the network and share their caches."""

    name = "worker"

    def __init__(self) -> None:
        super().__init__()
        self._consuming = False
        signals.task_prerun.connect(_drop_dead_connection)
        self._controller = app.WorkController(
            pool_cls="threads",
            concurrency=env.number("LIMBO_WORKER_THREADS", 8, least=1),
            ready_callback=self._on_ready,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        )

    def _on_ready(self, _consumer: object) -> None:
        self._consuming = True

    def run(self) -> None:
        alert_threads.start()
        self._controller.start()

    def stop(self) -> None:
        state.should_stop = 0  # an exit code; Celery then lets the running tasks finish
        broker.wake.set()

    @property
    def ready(self) -> bool:
        return self._consuming


def has_work(task: str) -> bool:
    """Return False only if the task's condition says that it would do nothing."""
    try:
        return task not in conditions or bool(conditions[task]())
    except Exception:  # the task meets the same error, and logs it
        connection.close()
        return True


class Scheduler(beat.Scheduler):
    def apply_entry(self, entry: Any, producer: Any = None) -> None:
        if has_work(entry.task):
            super().apply_entry(entry, producer)


class Beat(ManagedService):
    name = "beat"

    def __init__(self) -> None:
        super().__init__()
        app.loader.import_default_modules()
        self._scheduler: Any = Scheduler(app, max_interval=5)
        for entry in self._scheduler.schedule.values():
            if period := getattr(entry.schedule, "run_every", None):
                entry.last_run_at -= period * max(0, 1 - _FIRST_RUN_SECONDS / period.total_seconds())
        self._stopping = threading.Event()

    def run(self) -> None:
        while not self._stopping.is_set():
            # Celery asks to wake 10 ms early, and would busy-loop for those 10 ms.
            self._stopping.wait(max(0, self._scheduler.tick() or 0) + 0.01)

    def stop(self) -> None:
        self._stopping.set()
