"""The Celery tasks for alerts. Each is safe to repeat or to lose, because the periodic run does the same work."""

from __future__ import annotations

from django.utils import timezone

from dashboard import runtime
from dashboard.alerts import retention, threads
from dashboard.alerts.delivery import keepalive
from dashboard.alerts.evaluation import digest, lifecycle
from dashboard.alerts.metrics import counters
from dashboard.alerts.receivers.alertmanager import KEEPALIVE
from dashboard.celery import app, every


@app.task(name="alerts.sweep")
def sweep(cluster_id: int | None = None) -> None:
    """Wake the sweep. Version 0.1.0 queues this task, which matters during a rolling upgrade."""
    threads.sweep_now.set()


@app.task(name="alerts.deliver")
def deliver() -> None:
    threads.deliver_now.set()


@app.task(name="alerts.prune")
def prune() -> None:
    retention.prune(timezone.now() - runtime.config().retention.alerts)


app.task(name="alerts.release")(lifecycle.release_pagers)
app.task(name="alerts.digest")(digest.send_digests)
app.task(name="alerts.keepalive")(keepalive.enqueue)
app.task(name="alerts.tally")(counters.fold)

every(15, "alerts.release")
every(15, "alerts.digest")
every(KEEPALIVE.total_seconds(), "alerts.keepalive")
every(60, "alerts.tally")
every(3600, "alerts.prune")
