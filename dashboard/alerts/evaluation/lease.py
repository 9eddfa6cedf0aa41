"""The lease that allows one sweep at a time, across all processes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from django.db import connection, transaction
from django.utils import timezone

from dashboard.alerts.models import Sweep, new_token

# Each batch renews it. After a crash, alerts are delayed by this long.
LEASE = timedelta(seconds=15)
# PostgreSQL ends a transaction that is idle for this long. A frozen worker or a lost node would keep its locks.
FROZEN_AFTER = "30s"


class LeaseLostError(Exception):
    """The lease expired, and another process has taken it."""


class Lease:
    def __init__(self) -> None:
        self.token = new_token()
        self.row = Sweep.objects.filter(holder=self.token)

    def acquire(self) -> bool:
        now = timezone.now()
        # Read first, because a write would wait for the holder's transaction.
        if Sweep.objects.get_or_create(id=1, defaults={"expires": now})[0].expires > now:
            return False
        return bool(Sweep.objects.filter(expires__lte=now).update(holder=self.token, expires=now + LEASE))

    def release(self) -> None:
        self.row.update(holder="", expires=timezone.now() - LEASE)  # in the past, even by another host's clock

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Open a transaction, during which no other process can take the lease."""
        with transaction.atomic():
            if connection.vendor == "postgresql":
                with connection.cursor() as cursor:
                    cursor.execute(f"SET LOCAL idle_in_transaction_session_timeout = '{FROZEN_AFTER}'")
            if not self.row.update(expires=timezone.now() + LEASE):
                raise LeaseLostError
            yield
