"""Celery's broker for one process: kombu's in-memory one, but woken by each message where that one polls."""

from __future__ import annotations

import threading
from queue import Empty
from typing import Any

from kombu.transport import memory

wake = threading.Event()


class Channel(memory.Channel):
    def _put(self, queue: str, message: Any, **options: Any) -> None:
        super()._put(queue, message, **options)
        wake.set()


class Transport(memory.Transport):
    Channel = Channel

    def drain_events(self, connection: Any, timeout: float | None = None) -> None:
        wake.clear()  # before looking, so that a message which comes in between is not slept through
        try:
            self.cycle.get(self._deliver, timeout=timeout)
        except Empty:
            wake.wait(timeout)
            raise TimeoutError from None  # the worker takes this as its cue to call again
