"""The watcher: one supervisor for each cluster whose lease it holds, and one writer for them all."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Iterable

from limbo.kube.threads import off_loop
from watcher.store.queue import WriteQueue
from watcher.store.writer import FLUSH_TIMEOUT, Writer
from watcher.watch.context import wait
from watcher.watch.supervisor import Supervisor, Target
from watcher.watch.sync_turns import SyncTurns

__all__ = ["Target", "watch"]

TARGETS_EVERY = 1.0  # seconds


async def watch(targets: Callable[[], Iterable[Target]], stop: asyncio.Event) -> None:
    """Runs until `stop` is set. No fault of a cluster or of the database ends it. Best on uvloop, for memory.

    `targets` is called every second, so that clusters can come, go and change. It must not block.
    """
    loop, turns = asyncio.get_running_loop(), SyncTurns()
    running: dict[WriteQueue, tuple[Target, asyncio.Task[None]]] = {}

    def follow_leases() -> None:
        named = {} if stop.is_set() else {target.name: target for target in targets()}
        held = {write_queue: named[name] for name, write_queue in writer.write_queues.items() if name in named}
        if not stop.is_set():
            writer.want(named)
        for write_queue, (target, task) in list(running.items()):
            if held.get(write_queue) != target:
                task.cancel()
                del running[write_queue]
                write_queue.status(synced=False)
        for write_queue in held.keys() - running.keys():
            target = held[write_queue]
            running[write_queue] = target, tasks.create_task(Supervisor(target, write_queue, turns).run())

    def on_leases() -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(leases_changed.set)

    async def keep_following() -> None:
        while True:
            await wait(leases_changed, TARGETS_EVERY)
            leases_changed.clear()
            follow_leases()

    leases_changed, writer = asyncio.Event(), Writer([target.name for target in targets()], on_leases)
    writer.start()
    try:
        async with asyncio.TaskGroup() as tasks:
            keeper = tasks.create_task(keep_following())
            await stop.wait()
            for task in (keeper, *(task for _, task in running.values())):
                task.cancel()
    finally:
        writer.stop()
        await off_loop(lambda: writer.join(2 * FLUSH_TIMEOUT))
