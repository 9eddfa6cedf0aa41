"""Forgets findings and incidents that ended long ago."""

from __future__ import annotations

from datetime import datetime

from dashboard.findings.models import Finding, Incident

BATCH = 500  # each is a transaction of its own, short enough that other writers hardly wait


def prune(before: datetime) -> int:
    count = 0
    for model in (Incident, Finding):
        while ids := list(model.objects.filter(resolved__lt=before).values_list("pk", flat=True)[:BATCH]):
            model.objects.filter(pk__in=ids).only("pk").delete()
            count += len(ids)
    return count
