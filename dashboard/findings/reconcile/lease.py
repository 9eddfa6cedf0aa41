"""The lease that lets only one worker at a time diagnose a cluster."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from datetime import timedelta

from django.db import Error, connection, transaction
from django.db.models import F, Q
from django.utils import timezone

from dashboard.findings.models import Pass

DURATION = timedelta(seconds=15)


class LeaseLost(Exception):
    """The lease expired, and another worker now diagnoses the cluster."""


def take(cluster_id: int) -> Pass | None:
    """Take the lease and return the reconciler's state, or return None if another worker holds it."""
    now = timezone.now()
    free = Pass.objects.filter(Q(lease_expires=None) | Q(lease_expires__lte=now), cluster_id=cluster_id)
    with transaction.atomic():
        if free.update(fence=F("fence") + 1, lease_expires=now + DURATION):
            return Pass.objects.get(cluster_id=cluster_id)
        state, created = Pass.objects.get_or_create({"lease_expires": now + DURATION}, cluster_id=cluster_id)
    return state if created else None


def save(state: Pass, **values: object) -> None:
    """Save the values. Raise LeaseLost if another worker has taken the lease."""
    if not Pass.objects.filter(pk=state.pk, fence=state.fence).update(**values):
        raise LeaseLost


@contextlib.contextmanager
def renewing(state: Pass) -> Iterator[None]:
    """Renew the lease from another thread. One diagnosis can outlast it, for an object with thousands of dependents."""
    done = threading.Event()

    def renew() -> None:
        while not done.wait(DURATION.total_seconds() / 3):
            # If the database is down, the reconciler's own next write reports it.
            with contextlib.suppress(Error), contextlib.closing(connection):
                held = Pass.objects.filter(pk=state.pk, fence=state.fence, lease_expires__isnull=False)
                held.update(lease_expires=timezone.now() + DURATION)

    threading.Thread(target=renew, name="diagnosis-lease", daemon=True).start()
    try:
        yield
    finally:
        done.set()
