"""Watches one cluster for as long as its lease is held."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NoReturn

from limbo import kinds
from limbo.kube import listwatch
from limbo.kube.async_client import AsyncClient
from limbo.kube.client import Client
from limbo.kube.credentials import Credentials
from limbo.kube.discovery import discover
from limbo.kube.errors import KubeError, TimedOut, Unreachable, Untrusted
from limbo.kube.threads import off_loop
from watcher.models import LONG, Coverage, column
from watcher.store import coverage
from watcher.store.queue import WriteQueue
from watcher.watch.context import Replaced, WatchContext, wait
from watcher.watch.probe import Probe, Restored
from watcher.watch.reflector_set import ReflectorSet
from watcher.watch.sync_turns import SyncTurns

log = logging.getLogger(__name__)

PROBE_EVERY = 4.0
RECONNECT_EVERY = 5.0  # the longest backoff; an attempt is one small request, and a delay loses history
DISCOVER_EVERY = 30.0  # an aggregated API can change its kinds with no event to say so
# Discovery lags behind a CRD or APIService event, so it is read again after each of these pauses.
REDISCOVER_AFTER = (0.3, 1.0, 3.0)
DISCOVERY_PAUSE = 0.1
RBAC_DELAY = 5.0


@dataclass(frozen=True)
class Target:
    name: str
    credentials: Callable[[], Credentials] = field(compare=False)  # called off the loop, at each connection
    exclude: tuple[str, ...] = ()
    endpoint: object = None  # if this changes, the cluster is connected to again


class Supervisor:
    """An outage ends every watch. Afterwards it starts again from the stored inventory, as after a restart."""

    def __init__(self, target: Target, write_queue: WriteQueue, turns: SyncTurns) -> None:
        self._target, self._write_queue, self._turns = target, write_queue, turns
        self._failures, self._error = 0, ""

    async def run(self) -> NoReturn:
        while True:
            longest = listwatch.LAST_DELAY  # for bad credentials, where each try may run a plugin
            try:
                await self._connect()
            except* Replaced:
                self._write_queue.status(synced=False)  # the next connection records the replacement
            except* KubeError as errors:
                if errors.subgroup(Unreachable) and not errors.subgroup(Untrusted):
                    longest = RECONNECT_EVERY
                self._down(str(errors.exceptions[0]))
            except* Exception as errors:
                log.exception("The watcher of cluster %s failed, and starts again.", self._target.name)
                self._down(f"The watcher failed with {type(errors.exceptions[0]).__name__}. See its log.")
            await asyncio.sleep(listwatch.backoff(self._failures, longest))

    def _down(self, error: str) -> None:
        if error != self._error:
            log.warning("Cluster %s is stale: %s", self._target.name, error)
        self._failures, self._error = self._failures + 1, error
        self._write_queue.status(synced=False)
        self._write_queue.status(error=column(error, 2 * LONG))

    async def _connect(self) -> None:
        credentials = await off_loop(self._target.credentials)
        self._write_queue.status(server=column(credentials.server, 500))
        async with contextlib.aclosing(AsyncClient(credentials)) as session:
            context = WatchContext(self._target.name, session, self._write_queue)
            probe = Probe(context)
            try:
                await probe.check()
            except Untrusted:  # a new certificate authority, which the kubeconfig may have by now
                await off_loop(credentials.refresh)
                raise

            async def while_waiting() -> None:
                await probe.check()
                self._write_queue.status(error="")  # it is reachable again, so it is shown as syncing

            async with self._turns.take(while_waiting) as end_turn:
                await self._follow(context, probe, end_turn)

    async def _follow(self, context: WatchContext, probe: Probe, on_synced: Callable[[], None]) -> None:
        await context.identify()
        self._write_queue.status(version=column(await probe.version(), 100))
        stored = await self._write_queue.ask(coverage.stored)
        with contextlib.closing(Client(context.session.credentials)) as client:
            found = await off_loop(lambda: discover(client))
            self._write_queue.status(error="")
            async with asyncio.TaskGroup() as tasks:
                reflector_set = ReflectorSet(context, tasks, stored, self._target.exclude)
                reflector_set.reconcile(found)
                tasks.create_task(_keep_probing(context, probe, reflector_set))
                tasks.create_task(_keep_discovering(context, client, reflector_set))
                tasks.create_task(_retry_after_rbac_changes(context, reflector_set))
                await reflector_set.settled()
                self._write_queue.status(synced=True)
                self._failures, self._error = 0, ""
                log.info("Watching %d kinds in cluster %s.", len(reflector_set.reflectors), context.name)
                await self._write_queue.ask(lambda _: None)  # returns when the listed objects are written
                on_synced()


async def _keep_probing(context: WatchContext, probe: Probe, reflector_set: ReflectorSet) -> NoReturn:
    missed = False
    while True:
        await asyncio.sleep(0.5)
        if not missed:
            await wait(context.probe_now, PROBE_EVERY - 0.5)
        context.probe_now.clear()
        core = [
            f.served
            for f in reflector_set.reflectors
            if not f.resource.group and f.cover.state == Coverage.State.WATCHING
        ]
        witness = min(core, key=lambda resource: (resource.group_kind != kinds.NAMESPACE, resource.name), default=None)
        try:
            await probe.check(witness)
        except KubeError as error:
            if missed or isinstance(error, Restored):  # a single failure may be one of several API servers restarting
                raise
            missed = True
        else:
            missed = False


async def _keep_discovering(context: WatchContext, client: Client, reflector_set: ReflectorSet) -> NoReturn:
    pauses, failures = list[float](), 0
    while True:
        if await wait(
            context.kinds_changed, pauses.pop(0) if pauses else 1 if reflector_set.undecided else DISCOVER_EVERY
        ):
            context.kinds_changed.clear()
            pauses = list(REDISCOVER_AFTER)
        began = time.monotonic()
        try:
            reflector_set.reconcile(await off_loop(lambda: discover(client)))
        except KubeError as error:
            context.probe_now.set()
            failures += 1
            if failures > len(REDISCOVER_AFTER):  # new kinds would go unnoticed, so the cluster is stale
                if error.status != 429 and not isinstance(error, TimedOut):
                    raise
                # The watches go on, because listing every kind again would add to the overload.
                if failures == len(REDISCOVER_AFTER) + 1:
                    log.warning("Cluster %s is stale: %s", context.name, error)
                context.write_queue.status(error=column(str(error), 2 * LONG))
            pauses = [listwatch.backoff(failures, RECONNECT_EVERY)]
        else:
            if failures > len(REDISCOVER_AFTER):
                context.write_queue.status(error="")
            failures = 0
        await asyncio.sleep(min(max(DISCOVERY_PAUSE, time.monotonic() - began), 0.5))


async def _retry_after_rbac_changes(context: WatchContext, reflector_set: ReflectorSet) -> NoReturn:
    while True:
        await context.rbac_changed.wait()
        await asyncio.sleep(RBAC_DELAY)  # the authorizer lags too, and RBAC changes come in bursts
        context.rbac_changed.clear()
        for reflector in reflector_set.reflectors:
            if reflector.cover.state == Coverage.State.FORBIDDEN:
                reflector.nudge()
