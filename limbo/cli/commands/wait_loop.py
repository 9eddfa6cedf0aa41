"""Waits until a target is deleted. Watch events trigger each check, but only a fresh list can end the wait."""

from __future__ import annotations

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from msgspec.structs import replace

from limbo import kinds
from limbo.cli import terminal
from limbo.cli.connection import Connection
from limbo.cli.options.target import fallback_namespaces
from limbo.config.schema import Config
from limbo.diagnosis.core import text
from limbo.diagnosis.core.context import MAX_POLL
from limbo.diagnosis.core.model import Diagnosis
from limbo.diagnosis.engine import Engine
from limbo.kube.async_client import AsyncClient
from limbo.kube.client import Client
from limbo.kube.errors import ApiError, KubeError
from limbo.kube.listwatch import backoff
from limbo.kube.threads import off_loop
from limbo.preflight.simulation.cached_cluster import CachedCluster
from limbo.preflight.targets.parse import Target
from limbo.preflight.wait.explain import DELETION_NOT_REQUESTED, explain_remaining
from limbo.preflight.wait.remaining import Remaining, WaitTracker
from limbo.preflight.warnings import tally
from limbo.records import BlindSpot, DeletedObject, GroupKind, ObjectRecord
from limbo.sources.live import LiveCluster
from limbo.sources.watching import WatchedCluster

REQUEST_TIMEOUT = 20.0
DEBOUNCE = 0.3  # seconds; a burst of events causes one check
UNRELATED_EVENT_INTERVAL = 2.0  # the minimum time between checks for events on other objects
MIN_REQUEUE = 5.0  # Leases expire all the time, and no event reports that
POLL_INTERVAL = 5.0  # used when a kind cannot be watched
# An API server that has just started denies requests that it will soon allow, so a new blind spot is retried.
BLIND_SPOT_GRACE, BLIND_SPOT_GRACE_AFTER_OUTAGE = 1.5, 15.0


@dataclass
class WaitStatus:
    now: datetime
    rest: Remaining
    findings: list[Diagnosis] = field(default_factory=list)
    relevant_kinds: set[GroupKind] = field(default_factory=set)  # the kinds that the findings depend on
    requeue_after: float | None = None  # seconds until the findings change without any event

    @property
    def has_blind_spots(self) -> bool:
        return any(not spot.excluded for spot in self.rest.blind_spots)


class Waiter:
    def __init__(self, connection: Connection, target: Target) -> None:
        self._connection = connection
        self._note: Callable[[str], None] = (lambda line: None) if connection.quiet else terminal.note
        self._client = Client(connection.client.credentials, timeout=REQUEST_TIMEOUT, consistent=True)
        self._tracker = WaitTracker(target)
        self._deleted: list[DeletedObject] = []
        self._reported: set[str] = set()
        self._blind_spot_grace = BLIND_SPOT_GRACE
        self._check_lock = threading.Lock()

    async def wait(self, timeout: timedelta, final_config: Config) -> WaitStatus:
        """Return the status when the target is deleted or the timeout ends. Raise only if the first read fails."""
        deadline = asyncio.get_running_loop().time() + timeout.total_seconds()
        started = time.monotonic()
        self._cluster = await off_loop(self._read)
        read_timeout = max(REQUEST_TIMEOUT, 3 * (time.monotonic() - started))
        self._status = await self._check(self._cluster)
        for line in self._tracker.absent:
            self._note(f"Skipped: {line}")
        client = AsyncClient(self._client.credentials)
        try:
            async with asyncio.timeout_at(deadline):
                await self._until_gone(client)
                return self._status
        except TimeoutError:
            return await self._final_check(final_config, read_timeout)
        finally:
            await client.aclose()

    def _read(self) -> LiveCluster:
        try:  # an API server that is starting may not serve all its kinds yet
            self._client.send("GET", "/readyz")
        except ApiError as error:
            if error.status >= 500:
                raise KubeError("The API server is not ready. Try again shortly.") from None
        connection, namespaces = self._connection, fallback_namespaces(self._tracker.target)
        return LiveCluster.read(
            self._client, name=connection.name, namespaces=namespaces, exclude=connection.exclude, deleted=self._deleted
        )

    async def _check(self, cluster: LiveCluster, final_config: Config | None = None) -> WaitStatus:
        def evaluate() -> WaitStatus:
            with self._check_lock:  # a check that the timeout interrupted is still running in its thread
                return self._evaluate(
                    cluster, final_config or self._connection.config, every_object=final_config is not None
                )

        return await off_loop(evaluate)

    def _evaluate(self, cluster: LiveCluster, config: Config, every_object: bool) -> WaitStatus:
        """Diagnose what remains. Unless `every_object` is set, diagnose only one of each group of similar objects."""
        engine = Engine(snapshot := CachedCluster(cluster), config)
        status = WaitStatus(cluster.now, rest := self._tracker.remaining(engine.context))
        rest.blind_spots += snapshot.unread()
        alike = {_similarity_key(record): record for record in reversed(rest.records)}
        shown = rest.records if every_object else list(reversed(alike.values()))
        status.findings = explain_remaining(engine, rest, shown)
        dependencies = engine.context.dependencies
        read = {kind for kind in cluster.resources() if str(kind) in dependencies.reads}
        status.relevant_kinds = read - {kinds.LEASE}
        until_due = dependencies.requeue_at - cluster.now if dependencies.requeue_at else MAX_POLL
        status.requeue_after = max(MIN_REQUEUE, min(until_due, MAX_POLL).total_seconds())
        return status

    async def _until_gone(self, client: AsyncClient) -> None:
        blind_since, failures = None, 0
        while True:
            if self._status.rest.records:
                blind_since, started = None, time.monotonic()
                broke = await self._follow(client)
                failures = failures + 1 if broke and time.monotonic() - started < POLL_INTERVAL else 0
                await asyncio.sleep(backoff(failures, POLL_INTERVAL) if failures else 0)
            elif not self._status.has_blind_spots:
                return
            else:
                blind_since = blind_since or time.monotonic()
                if time.monotonic() - blind_since >= self._blind_spot_grace:
                    return
                await asyncio.sleep(BLIND_SPOT_GRACE)
            await self._read_again()

    async def _follow(self, client: AsyncClient) -> bool:
        """Watch until the target seems to be deleted or must be listed again. Return True if a watch broke."""
        watched = WatchedCluster(client, self._cluster, self._deleted)
        try:
            while True:
                status = self._status
                self._report(status)
                if not watched.follow(status.rest.by_uid, status.relevant_kinds):
                    await asyncio.sleep(POLL_INTERVAL)
                    return False
                await _wait_for_event(status.requeue_after, watched.changed)
                await _wait_for_event(UNRELATED_EVENT_INTERVAL, watched.progressed)
                await asyncio.sleep(DEBOUNCE)
                if watched.broken:
                    return True
                watched.changed.clear()
                watched.progressed.clear()
                started = time.monotonic()
                status = await self._check(watched.view())
                if not status.rest.records:
                    return False
                self._status = status
                await asyncio.sleep(2 * (time.monotonic() - started))  # limits CPU use on a busy cluster
        finally:
            await watched.aclose()

    async def _read_again(self) -> None:
        failures = 0
        while True:
            try:
                self._cluster = await off_loop(self._read)
                break
            except KubeError as error:
                if not failures:
                    self._note(f"Cannot read the cluster; retrying. {error}")
                    self._reported, self._blind_spot_grace = set(), BLIND_SPOT_GRACE_AFTER_OUTAGE
                failures += 1
                await asyncio.sleep(backoff(failures, POLL_INTERVAL))
        self._status = await self._check(self._cluster)

    async def _final_check(self, config: Config, read_timeout: float) -> WaitStatus:
        try:
            async with asyncio.timeout(read_timeout):
                cluster = await off_loop(self._read)
        except (KubeError, TimeoutError) as error:
            why = str(error) or "The API server did not respond in time."
            stale = BlindSpot("", "", "the whole cluster", f"showing the last known state. {why}")
            self._status.rest.blind_spots.append(stale)
            return self._status
        return await self._check(cluster, config)

    def _report(self, status: WaitStatus) -> None:
        records = status.rest.records
        causes = {cause.incident: cause for finding in reversed(status.findings) for cause in finding.causes}
        terminating = [record for record in records if record.deletion_timestamp]
        blockers = [cause for key, cause in sorted(causes.items()) if key != DELETION_NOT_REQUESTED or not terminating]
        graces = [finding.summary for finding in status.findings if finding.waiting_until][:1]
        finalizers = sorted({name for record in terminating for name in record.finalizers})
        # The state has no counts, so that a line is not printed for each deleted object.
        state = {cause.incident for cause in blockers} or {*(record.kind for record in records), *finalizers, *graces}
        if state == self._reported:
            return
        self._reported = state
        for cause in blockers[:5]:
            self._note(
                f"Waiting: {cause.summary}"
                if cause.incident == DELETION_NOT_REQUESTED
                else f"{cause.code}: {cause.summary}"
            )
        if not blockers and (needing := status.rest.needing_controller) and not terminating:
            self._note(f"Waiting: the controller is still needed by {tally(record.ref for record in needing)}.")
        elif not blockers:
            blocked_by = f", blocked by {text.backticked(finalizers)}" if finalizers else ""
            self._note(" ".join((f"Waiting for {tally(record.ref for record in records)}{blocked_by}.", *graces)))


def _similarity_key(record: ObjectRecord) -> Hashable:
    return record.group_kind, record.finalizers, bool(record.deletion_timestamp), bool(record.owners)


async def _wait_for_event(seconds: float | None, event: asyncio.Event) -> None:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)


def with_timeout_threshold(config: Config, timeout: timedelta) -> Config:
    """Return a config in which an object that outlasted the wait is stuck, whatever its usual threshold."""
    usual = config.stuck_after or timedelta.max
    return replace(config, stuck_after=min(usual, max(timeout / 2, timedelta(seconds=1))), thresholds=())
