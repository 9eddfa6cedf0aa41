"""Watches one cluster for as long as its lease is held."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

from watcher import coverage, kinds
from watcher.backlog import Backlog
from watcher.kube import streams
from watcher.kube.client import Client
from watcher.kube.credentials import Credentials
from watcher.kube.discovery import discover
from watcher.kube.errors import KubeError, Unreachable
from watcher.kube.session import Session, Untrusted
from watcher.kube.threads import off_loop
from watcher.link import Link, wait
from watcher.models import LONG, Coverage, column
from watcher.probe import Probe, Restored
from watcher.roster import Roster

log = logging.getLogger(__name__)

PROBE_EVERY = 4.0
RECONNECT_EVERY = 5.0  # at the longest: one small request, and the sooner it succeeds the less history is lost
DISCOVER_EVERY = 30.0  # an aggregated API can change its kinds with no event to say so
# Discovery trails the event that announces a change, so it is asked again after each of these pauses.
ECHOES = (0.3, 1.0, 3.0)
DISCOVERY_REST = 0.1
RIGHTS_REST = 5.0


@dataclass(frozen=True)
class Target:
    name: str
    credentials: Callable[[], Credentials]  # called off the loop, and again for as long as it raises
    exclude: tuple[str, ...] = ()


class Supervisor:
    """An outage ends every watch. After it all starts afresh from the inventory, just as after a restart."""

    def __init__(self, target: Target, backlog: Backlog) -> None:
        self._target, self._backlog = target, backlog
        self._failures, self._error = 0, ""

    async def run(self) -> NoReturn:
        while True:
            longest = streams.LAST_DELAY  # for bad credentials, where each try may run a plugin
            try:
                await self._connect()
            except* KubeError as errors:
                if errors.subgroup(Unreachable) and not errors.subgroup(Untrusted):
                    longest = RECONNECT_EVERY
                self._down(str(errors.exceptions[0]))
            except* Exception as errors:
                log.exception("The watcher of cluster %s failed, and starts again.", self._target.name)
                self._down(f"The watcher failed with {type(errors.exceptions[0]).__name__}. See its log.")
            await asyncio.sleep(streams.backoff(self._failures, longest))

    def _down(self, error: str) -> None:
        if error != self._error:
            log.warning("Cluster %s is stale: %s", self._target.name, error)
        self._failures, self._error = self._failures + 1, error
        self._backlog.status(synced=False)
        self._backlog.status(error=column(error, 2 * LONG))

    async def _connect(self) -> None:
        credentials = await off_loop(self._target.credentials)
        self._backlog.status(server=column(credentials.server, 500))
        async with contextlib.aclosing(Session(credentials)) as session:
            link = Link(self._target.name, session, self._backlog)
            probe = Probe(link)
            try:
                await probe.check()
            except Untrusted:  # a new certificate authority, which the kubeconfig may have by now
                await off_loop(credentials.refresh)
                raise
            self._backlog.status(version=column(await probe.version(), 100))
            stored = await self._backlog.ask(coverage.stored)
            with contextlib.closing(Client(credentials)) as client:
                found = await off_loop(lambda: discover(client))
                self._backlog.status(error="")
                async with asyncio.TaskGroup() as tasks:
                    roster = Roster(link, tasks, stored, self._target.exclude)
                    roster.reconcile(found)
                    tasks.create_task(_keep_probing(link, probe, roster))
                    tasks.create_task(_keep_discovering(link, client, roster))
                    tasks.create_task(_retry_on_new_rights(link, roster))
                    await roster.settled()
                    self._backlog.status(synced=True)
                    self._failures, self._error = 0, ""
                    log.info("Watching %d kinds in cluster %s.", len(roster.followers), link.name)


async def _keep_probing(link: Link, probe: Probe, roster: Roster) -> NoReturn:
    missed = False
    while True:
        await asyncio.sleep(0.5)
        if not missed:
            await wait(link.doubt, PROBE_EVERY - 0.5)
        link.doubt.clear()
        core = [f.served for f in roster.followers if not f.resource.group and f.cover.state == Coverage.State.WATCHING]
        witness = min(core, key=lambda resource: (resource.key != kinds.NAMESPACE, resource.name), default=None)
        try:
            await probe.check(witness)
        except KubeError as error:
            if missed or isinstance(error, Restored):  # one miss may be one server of several, restarting
                raise
            missed = True
        else:
            missed = False


async def _keep_discovering(link: Link, client: Client, roster: Roster) -> NoReturn:
    pauses, failures = list[float](), 0
    while True:
        if await wait(link.kinds_changed, pauses.pop(0) if pauses else 1 if roster.undecided else DISCOVER_EVERY):
            link.kinds_changed.clear()
            pauses = list(ECHOES)
        began = time.monotonic()
        try:
            roster.reconcile(await off_loop(lambda: discover(client)))
        except KubeError:
            link.doubt.set()
            failures += 1
            if failures > len(ECHOES):  # new kinds would go unnoticed
                raise
            pauses = [streams.backoff(failures)]
        else:
            failures = 0
        await asyncio.sleep(min(max(DISCOVERY_REST, time.monotonic() - began), 0.5))


async def _retry_on_new_rights(link: Link, roster: Roster) -> NoReturn:
    while True:
        await link.rights_changed.wait()
        await asyncio.sleep(RIGHTS_REST)  # the authorizer trails too, and rights change in bursts
        link.rights_changed.clear()
        for follower in roster.followers:
            if follower.cover.state == Coverage.State.FORBIDDEN:
                follower.nudge()
