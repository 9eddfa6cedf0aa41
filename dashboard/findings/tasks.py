"""Celery tasks for diagnosis. The watcher triggers them, and a periodic sweep covers lost triggers."""

from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.dispatch import receiver
from django.utils import timezone

from dashboard import runtime
from dashboard.accounts.audit import record as audit
from dashboard.celery import app, every
from dashboard.findings import history_cap, retention
from dashboard.findings.broadcast import announce
from dashboard.findings.reconcile import engines, reconciler, replacement
from limbo.config.sizes import parse_size
from watcher.models import Cluster
from watcher.signals import cluster_changed, cluster_replaced
from watcher.store import retention as history


@app.task(name="findings.diagnose")
def diagnose(cluster_id: int) -> None:
    # A task that started during this run could not get the lease, so check again afterwards.
    if _needs_reconcile(cluster_id) and reconciler.run(cluster_id) and _needs_reconcile(cluster_id):
        enqueue(cluster_id)


def _needs_reconcile(cluster_id: int) -> bool:
    return bool(_with_work(Cluster.objects.filter(pk=cluster_id)))


def _with_work(clusters: QuerySet[Cluster]) -> list[int]:
    rows = clusters.select_related("diagnosis")
    return [row.pk for row in rows if reconciler.needed(row, getattr(row, "diagnosis", None))]


def enqueue(cluster_id: int) -> None:
    diagnose.apply_async((cluster_id,), expires=30)


@receiver(cluster_changed)
def on_cluster_changed(cluster_id: int, **_: object) -> None:
    enqueue(cluster_id)


@receiver(cluster_replaced)
def on_cluster_replaced(cluster: Cluster, old_uid: str, objects: int, **_: object) -> None:
    replacement.close_all(cluster.pk)
    announce("findings")
    about: dict[str, Any] = {
        "cluster": cluster.name,
        "old_uid": old_uid,
        "new_uid": cluster.uid,
        "object_count": objects,
    }
    # After the commit, because other receivers lock rows, and the audit log's lock must be the last one taken.
    transaction.on_commit(
        lambda: audit.record("cluster.replaced", actor=None, outcome="replaced", **about), robust=True
    )


def _due_clusters() -> list[int]:
    return _with_work(Cluster.objects.filter(active=True))


@app.task(name="findings.sweep")
def sweep() -> None:
    for cluster_id in _due_clusters():
        enqueue(cluster_id)


@app.task(name="findings.prune")
def prune() -> None:
    before = timezone.now() - runtime.config().retention.history
    history.prune(before)
    retention.prune(before)
    history_cap.enforce(parse_size(runtime.config().retention.history_size))


app.task(name="findings.evict")(engines.evict_unused)

every(2, "findings.sweep", when=_due_clusters)
every(20, "findings.evict")
every(600, "findings.prune")
