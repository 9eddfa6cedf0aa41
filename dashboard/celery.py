"""The Celery application. Each app's tasks.py defines its tasks and schedules the periodic ones."""

import logging
import os
import sys
import time
from collections.abc import Callable
from typing import Any

from celery import Celery
from celery.contrib.django.task import DjangoTask
from kombu.exceptions import OperationalError

log = logging.getLogger(__name__)

_BROKER_RETRY_SECONDS = 3


class BestEffortTask(DjangoTask):
    """A task that is dropped if the broker is down, so that the caller neither fails nor waits.

    No work is lost, because the database records it and a periodic task finds it later.
    """

    _retry_at = 0.0
    _failing = False

    def apply_async(self, *args: Any, **options: Any) -> Any:
        if time.monotonic() < BestEffortTask._retry_at:
            return None
        try:
            result = super().apply_async(*args, **options)
        except OperationalError as error:
            if not BestEffortTask._failing:
                log.warning("Cannot reach Redis. Tasks are delayed until it is back: %s", error)
            BestEffortTask._failing, BestEffortTask._retry_at = True, time.monotonic() + _BROKER_RETRY_SECONDS
            return None
        BestEffortTask._failing = False
        return result


os.environ.setdefault("DJANGO_SETTINGS_MODULE", "dashboard.settings")
os.environ.setdefault("CELERY_SKIP_CHECKS", "1")  # Django's checks would import every view in each worker

_path = sys.path.copy()
app = Celery("limbo", task_cls=BestEffortTask)
sys.path[:] = _path  # Celery prepends the current folder, where a stray secrets.py would shadow the real module
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()


conditions: dict[str, Callable[[], object]] = {}  # by task name


def every(seconds: float, task: str, when: Callable[[], object] | None = None) -> None:
    """Schedule a periodic task. A run that is not started in time expires, because the next run does the same work.

    Beat calls `when`, and sends the task only if the result is true. A message costs several times as much as a query.
    """
    if when:
        conditions[task] = when
    app.conf.beat_schedule[task] = {"task": task, "schedule": seconds, "options": {"expires": max(seconds, 30)}}
