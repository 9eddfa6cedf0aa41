"""Limits how many clusters list all their kinds at the same time.

One thread writes them all, so more at once would finish no sooner. They would only hold more pages in memory, delay the
other clusters' watch events and leases, and all stay without findings until the last one is listed.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

AT_ONCE = 4
LONGEST_TURN = 30.0  # seconds; a very large or slow cluster then goes on listing, but the next one starts too
WHILE_WAITING_EVERY = 4.0


class SyncTurns:
    def __init__(self) -> None:
        self._free = asyncio.Semaphore(AT_ONCE)

    @contextlib.asynccontextmanager
    async def take(self, while_waiting: Callable[[], Awaitable[None]]) -> AsyncIterator[Callable[[], None]]:
        """Wait for a turn. Yield a function that ends it before the block ends."""
        await self._acquire(while_waiting)
        with contextlib.ExitStack() as turn:
            turn.callback(self._free.release)
            turn.callback(asyncio.get_running_loop().call_later(LONGEST_TURN, turn.close).cancel)
            yield turn.close

    async def _acquire(self, while_waiting: Callable[[], Awaitable[None]]) -> None:
        # One request for the whole wait, so that the cluster keeps its place in the queue.
        request = asyncio.ensure_future(self._free.acquire())
        try:
            while not (await asyncio.wait([request], timeout=WHILE_WAITING_EVERY))[0]:
                await while_waiting()
        except BaseException:
            if not request.cancel() and not request.cancelled():
                self._free.release()
            raise
