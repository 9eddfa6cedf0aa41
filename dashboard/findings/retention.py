"""Forgets findings and incidents that ended long ago, or whose cluster has been unwatched for as long."""

from __future__ import annotations

from datetime import datetime

from django.db.models import Q

from dashboard.findings.models import OPEN, Finding, Incident
from watcher.models import Cluster

BATCH = 500  # each is a transaction of its own, short enough that other writers hardly wait


def prune(before: datetime) -> int:
    count, abandoned = 0, Cluster.objects.filter(active=False, heard__lt=before)
    for model in (Incident, Finding):
        for old in (Q(resolved__lt=before), Q(state__in=OPEN, cluster__in=abandoned)):
            while ids := list(model.objects.filter(old).values_list("pk", flat=True)[:BATCH]):
                model.objects.filter(pk__in=ids).only("pk").delete()
                count += len(ids)
    return count
