"""Limits the rate of a client's requests, so that a storm of deletions does not become a storm of reads."""

from __future__ import annotations

import threading
import time
from typing import Any

from limbo.kube.client import Client
from limbo.kube.credentials import Credentials

BURST_SECONDS = 6  # an idle client may make this many seconds' requests at once: 300 at 50 a second, as kubectl does
BYTES_PER_REQUEST = 100_000  # a large response costs the API server more, so it counts as several requests


class BudgetedClient(Client):
    """A client that waits when it has used up its budget. Other clients of the same cluster do not wait for it."""

    def __init__(self, credentials: Credentials, per_second: int) -> None:
        super().__init__(credentials)
        self._per_second, self._budget_lock = per_second, threading.Lock()
        self._paid_until = 0.0  # when the budget is whole again

    def send(self, *args: Any, **options: Any) -> bytes:
        time.sleep(self._spend(1))
        body = super().send(*args, **options)
        self._spend(len(body) // BYTES_PER_REQUEST)
        return body

    def _spend(self, requests: int) -> float:
        """Take requests from the budget, and return the seconds until it can afford them."""
        with self._budget_lock:
            now = time.monotonic()
            self._paid_until = max(self._paid_until, now) + requests / self._per_second
            return max(0, self._paid_until - now - BURST_SECONDS)
