"""Finds out whether a sweep has anything to do. It runs every 2 s, so it takes two queries and writes nothing."""

from __future__ import annotations

from collections import defaultdict
from datetime import datetime
from functools import cache
from typing import Any

from django.db.models import BigIntegerField, Count, F, Max, Min, QuerySet, Sum, Value
from django.db.models.functions import Cast

from dashboard.alerts.evaluation import coverage
from dashboard.alerts.models import Alert, Flood
from dashboard.findings.models import Incident
from limbo.diagnosis.core.model import State
from watcher.models import Cluster

_ALERTS, _FLOODS = "alerts", "floods"


class Survey:
    def __init__(self, now: datetime) -> None:
        clusters, totals = _queries()
        self.clusters = list(clusters.all())
        # For each cluster, totals that change whenever its stuck incidents, blind spots or set of open alerts do.
        self.totals: dict[int, dict[str, object]] = defaultdict(dict)
        self.due: set[int] = set()  # the clusters that have an alert whose deadline has passed
        self.floods_due = False
        for cluster_id, table, count, checksum, moment in totals.all():
            if table == _FLOODS:
                self.floods_due |= moment <= now
            elif table == _ALERTS:
                self.totals[cluster_id][table] = (count, checksum)
                if moment <= now:
                    self.due.add(cluster_id)
            else:
                self.totals[cluster_id][table] = (count, checksum, moment)


@cache
def _queries() -> tuple[QuerySet[Any], QuerySet[Any]]:
    """Build the queries once, because that takes longer than running them."""

    def totals(table: str, rows: QuerySet[Any], moment: Max | Min) -> QuerySet[Any]:
        checksum = Cast(Sum("id"), BigIntegerField())
        columns = {"table": Value(table), "n": Count("id"), "sum": checksum, "moment": moment}
        by_cluster: QuerySet[Any] = rows.values_list("cluster").annotate(**columns)
        return by_cluster

    return (
        Cluster.objects.defer("stamps").annotate(diagnosed=F("diagnosis__finished")),
        totals(_ALERTS, Alert.objects.filter(ended=None), Min("due")).union(
            totals("incidents", Incident.objects.filter(state=State.STUCK), Max("changed")),
            totals("blind spots", coverage.blind_spots(), Max("since")),
            # A flood has no cluster or totals, so constants fill those columns.
            Flood.objects.annotate(a=Value(0), b=Value(_FLOODS), c=Value(0), d=Value(0)).values_list(*"abcd", "due"),
            all=True,
        ),
    )
