"""Collects the Prometheus metrics. They are read from the database, so every process reports the same values.

No label contains the name of a namespace or an object.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from itertools import accumulate
from typing import Any

from django.db.models import Count, Min, QuerySet
from django.utils import timezone
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from dashboard import runtime
from dashboard.alerts.delivery import outbox
from dashboard.alerts.delivery.message import CRITICAL, WARNING
from dashboard.alerts.metrics import counters
from dashboard.alerts.models import Alert, Outlet, Silence
from dashboard.common import database_health
from dashboard.findings.models import FLAGGED, OPEN, Finding, Incident, Pass
from watcher.models import Cluster, Coverage, Event

Values = dict[tuple[str, ...], float]


def _metric(name: str, text: str, labels: str, values: Values) -> Metric:
    """Return a gauge, or a counter if the name ends in `_total`, following Prometheus's convention."""
    type_ = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = type_(f"limbo_{name}", text, labels=labels.split())
    for key, value in sorted(values.items()):
        family.add_metric(key, value)
    return family


def _histogram(name: str, text: str, label: str, totals: counters.Totals, type_: str) -> Metric:
    family = HistogramMetricFamily(f"limbo_{name}", text, labels=["cluster", label])
    bounds = [*(str(float(bound)) for bound in counters.BOUNDS), "+Inf"]
    for (kept, *labels), (*counts, seconds) in sorted(totals.items()):
        if kept == type_:
            family.add_metric(labels, list(zip(bounds, accumulate(counts), strict=True)), seconds)
    return family


class Metrics(Collector):
    """Collects the metrics for one scrape."""

    def __init__(self) -> None:
        self.now = timezone.now()
        self.clusters = {cluster.id: cluster for cluster in Cluster.objects.filter(active=True).defer("stamps")}

    def collect(self) -> Iterator[Metric]:
        for part in (self._findings, self._monitoring, self._database, self._history, self._alerts, self._deliveries):
            yield from part()

    def _age(self, moment: datetime) -> float:
        return round(max(0.0, (self.now - moment).total_seconds()), 3)

    def _zeros(self, *keys: tuple[str, ...]) -> Values:
        """Return a zero for each cluster and key, so that a healthy series does not look like a missing one."""
        return {(cluster.name, *key): 0 for cluster in self.clusters.values() for key in keys}

    def _count(self, rows: QuerySet[Any], field: str, values: Iterable[str]) -> Values:
        """Count the rows by cluster and by each of the given values of `field`."""
        rows = rows.filter(cluster__in=self.clusters, **{f"{field}__in": values})
        counts = rows.values_list("cluster__name", field).annotate(Count("id"))
        return self._zeros(*((str(value),) for value in values)) | {row[:2]: row[2] for row in counts}

    def _findings(self) -> Iterator[Metric]:
        counts = self._zeros(*((state, "none") for state in OPEN))
        ages = self._zeros(*((state,) for state in OPEN))
        findings = Finding.objects.open().filter(cluster__in=self.clusters).values_list("cluster", "state", "cause")
        for cluster_id, state, cause, count, since in findings.annotate(Count("id"), Min("since")):
            cluster = self.clusters[cluster_id]
            counts[cluster.name, state, cause or "none"] = count
            age = self._age(since - timedelta(seconds=cluster.clock_offset))
            ages[cluster.name, state] = max(ages[cluster.name, state], age)
        yield _metric("findings", "Open findings, by their first cause.", "cluster state cause", counts)
        yield _metric("oldest_finding_age_seconds", "Age of the oldest open finding, or 0.", "cluster state", ages)
        incidents = self._count(Incident.objects.all(), "state", FLAGGED)
        yield _metric("incidents", "Open incidents.", "cluster state", incidents)

    def _monitoring(self) -> Iterator[Metric]:
        clusters = self.clusters.values()
        fresh: Values = {(cluster.name,): cluster.fresh for cluster in clusters}
        yield _metric("cluster_fresh", "1 if the cluster is fully listed and still responds.", "cluster", fresh)
        lags: Values = {(cluster.name,): self._age(cluster.heard) for cluster in clusters if cluster.heard}
        yield _metric("watcher_lag_seconds", "Time since the last stored API server response.", "cluster", lags)
        passes = Pass.objects.filter(cluster__in=self.clusters).values_list("cluster__name", "finished", "backlog")
        backlogs: Values = self._zeros(()) | {(name,): backlog for name, _, backlog in passes}
        yield _metric("diagnosis_backlog", "Deletions that wait for a diagnosis, if many do.", "cluster", backlogs)
        lags = {(name,): self._age(finished) for name, finished, _ in passes if finished}
        yield _metric("diagnosis_lag_seconds", "Time since a diagnosis pass last finished.", "cluster", lags)
        replaced: Values = {(each.name,): each.replaced.timestamp() if each.replaced else 0 for each in clusters}
        yield _metric("cluster_replaced_timestamp_seconds", "When it was last replaced, or 0.", "cluster", replaced)
        text = "Mistakes in the config file and the kubeconfigs, at this process's last reload."
        yield _metric("config_problems", text, "", {(): len(runtime.problems())})
        spots = self._count(Coverage.objects.all(), "state", Coverage.BLIND)
        yield _metric("blind_spots", "Kinds and API groups that Limbo does not read.", "cluster reason", spots)

    def _database(self) -> Iterator[Metric]:
        yield _metric("database_writable", "1 if the database accepts writes.", "", {(): not database_health.fault})
        yield _metric("database_size_bytes", "Space that the database uses.", "", {(): database_health.size()})

    def _history(self) -> Iterator[Metric]:
        events = counters.read("events")
        text = "Time from the deletion request until the object was deleted, for deletions that Limbo observed."
        yield _histogram("deletion_duration_seconds", text, "kind", events, Event.Type.GONE)
        text = "Time from the deletion request until the finalizer was removed."
        yield _histogram("finalizer_hold_seconds", text, "finalizer", events, Event.Type.RELEASED)
        remedies = {labels: count for labels, (count,) in counters.read("remedies").items()}
        yield _metric("remedies_total", "Applied remedies, by outcome.", "cluster action outcome", remedies)

    def _alerts(self) -> Iterator[Metric]:
        alerts = self._count(
            Alert.objects.filter(ended=None, state=Alert.State.FIRING), "severity", (WARNING, CRITICAL)
        )
        yield _metric("alerts_firing", "Firing alerts, including silenced ones.", "cluster severity", alerts)
        due = Alert.objects.filter(ended=None).aggregate(due=Min("due"))["due"] or self.now
        text = "How long the most overdue alert has waited to be evaluated, or 0."
        yield _metric("alert_evaluation_lag_seconds", text, "", {(): self._age(due)})
        active = Silence.objects.active().filter(cluster__in=self.clusters).values_list("cluster__name")
        silences = self._zeros(()) | {(name,): count for name, count in active.annotate(Count("id"))}
        yield _metric("silences", "Active silences.", "cluster", silences)

    def _deliveries(self) -> Iterator[Metric]:
        outlets = {receiver.name: Outlet() for receiver in runtime.config().alerts.receivers}
        outlets |= Outlet.objects.in_bulk(list(outlets))
        attempts: Values = {
            (name, outcome): getattr(outlet, outcome)
            for name, outlet in outlets.items()
            for outcome in ("sent", "retried", "failed")
        }
        yield _metric("delivery_attempts_total", "Send attempts; failed ones are final.", "receiver outcome", attempts)
        waiting: Values = {(name,): 0 for name in outlets}
        ages = dict(waiting)
        for name, (count, oldest) in outbox.queues().items():
            waiting[name,], ages[name,] = count, self._age(oldest)
        yield _metric("deliveries_pending", "Messages in the outbox.", "receiver", waiting)
        yield _metric("oldest_delivery_age_seconds", "Age of the oldest message in the outbox, or 0.", "receiver", ages)
        withheld: Values = {(name,): 0 for name in outlets}
        withheld |= {(name,): count for name, count in outbox.withheld().values_list("receiver").annotate(Count("id"))}
        yield _metric("alerts_withheld", "Firing alerts that the flood limit holds back.", "receiver", withheld)
