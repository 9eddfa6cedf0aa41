"""The Celery application. Each app's tasks.py adds its tasks, and their place in beat's schedule."""

import os

from celery import Celery

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "dashboard.settings")

app = Celery("limbo")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()


def every(seconds: float, task: str) -> None:
    """A sweep that nobody ran in time is dropped: the next one does the same work."""
    app.conf.beat_schedule[task] = {"task": task, "schedule": seconds, "options": {"expires": max(seconds, 30)}}
