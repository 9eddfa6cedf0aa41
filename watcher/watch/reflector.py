"""Keeps one kind's inventory up to date: it lists, watches from that resourceVersion, and retries forever."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator

from msgspec.structs import replace

from limbo import kinds
from limbo.kube import listwatch
from limbo.kube.decode import WatchEvent
from limbo.kube.errors import ApiError, KubeError, TimedOut, Unreachable
from limbo.kube.versions import VersionFallback, versions_of
from limbo.records import APIResource
from watcher.models import Coverage
from watcher.store import inventory
from watcher.store.messages import CoverageUpdate
from watcher.watch import slots
from watcher.watch.context import WatchContext, wait
from watcher.watch.digest_store import DigestStore

log = logging.getLogger(__name__)
State = Coverage.State

POLL_EVERY = 30.0
POLLED = f"it cannot be watched, so it is listed every {POLL_EVERY:g} s"
# Seconds before a failure becomes a blind spot. A server that has just started returns 403 and 429 for a while,
# so the longer time applies to a 429, and to a kind that was readable before.
GRACE, LONG_GRACE = 2.0, 12.0
STABLE_AFTER = 1.0  # seconds after which a watch counts as working
RESUMES = 3  # watches that the server fails before the kind is listed again, in another version if necessary


class Reflector:
    def __init__(self, context: WatchContext, resource: APIResource, before: CoverageUpdate | None) -> None:
        self.resource = resource
        self.settled = asyncio.Event()  # set once it has been listed, or has failed
        self._context, self._version, self._note = context, resource.version, ""
        self._digest_store: DigestStore | None = None
        self._since = ""  # where the watch resumes; empty if a list must come first
        self._failures, self._failing_since = 0, 0.0
        self._failed_watches = 0  # watches that failed since the last one that worked
        self._failed_resumes = 0  # those of them that count towards a new list
        self._unconfirmed = False  # the last watch was accepted, but its first event was an error
        self._polling = False  # the kind cannot be watched, so it is listed at intervals
        self._was_readable = before is not None and before.state == State.WATCHING
        self._leaving, self._nudge = False, asyncio.Event()
        # A blind spot stays one until it is read, so that a restart does not end its alert.
        blind = before if before and before.state in (State.FORBIDDEN, State.FAILING) else None
        self.cover = CoverageUpdate(resource.name, resource.group_kind, State.SYNCING, resource)
        self.cover = replace(self.cover, state=blind.state, reason=blind.reason) if blind else self.cover
        context.write_queue.cover(self.cover, after_rows=False)

    @property
    def empty(self) -> bool:
        return self._digest_store is not None and not len(self._digest_store)

    @property
    def served(self) -> APIResource:
        """The resource, in the version that is being read."""
        others = tuple(r.version for r in versions_of(self.resource) if r.version != self._version)
        return replace(self.resource, version=self._version, other_versions=others)

    def update(self, resource: APIResource) -> None:
        """Apply a change that needs no new watch, such as the verbs of a kind whose CRD is being deleted."""
        self.resource = resource
        self._publish(self.cover.state, self.cover.reason)

    def leave(self) -> None:
        """Make `run` return when the current watch ends. That watch may still deliver deletions."""
        self._leaving = True
        self.settled.set()
        self._nudge.set()

    def nudge(self) -> None:
        """Try again now."""
        self._nudge.set()

    async def run(self) -> None:
        with slots.WatchSlot(self._context.name) as slot:
            while not slot.take():
                self._nudge.clear()
                self._report(State.FAILING, slots.refusal())
                if self._leaving:
                    return
                await wait(self._nudge, listwatch.LAST_DELAY)
            await self._list_and_watch()

    async def _list_and_watch(self) -> None:
        kind, write_queue = self.resource.group_kind, self._context.write_queue
        digests = await write_queue.ask(lambda cluster_id: inventory.digests(cluster_id, kind))
        self._digest_store = digest_store = DigestStore(kind, digests, write_queue, self._context.now)
        digests.clear()  # the store has a packed copy, and this function runs for as long as the kind exists
        while not self._leaving:
            self._nudge.clear()
            try:
                delay = await self._follow(digest_store)
            except KubeError as error:
                delay = self._failed(error)
            await wait(self._nudge, delay)

    async def _follow(self, digest_store: DigestStore) -> float:
        """List if necessary, and watch. Return the seconds to wait before the next attempt."""
        if listed := not self._since:
            await self._list(digest_store)
        began = time.monotonic()
        if self._since and "watch" in self.resource.verbs:
            try:
                await self._watch(digest_store)
            except ApiError as error:
                if error.status not in (403, 405):
                    self._failed_watches += error.status not in (401, 404, 410)
                    raise
                if listed or self._failures:  # see whether it can still be listed; a single refusal may be temporary
                    self._since = ""
                if not listed or not (self._failures or self._polling):
                    raise
            else:
                if self._note:  # see whether the preferred version works again
                    self._since = ""
                return max(0, began + STABLE_AFTER - time.monotonic())
        self._since, self._failures = "", 0
        self._report(State.WATCHING, POLLED)
        self._polling = True
        return POLL_EVERY

    async def _list(self, digest_store: DigestStore) -> None:
        """List the kind in the first version that works."""
        versions, fallback = versions_of(self.resource), VersionFallback()
        first = self._failed_watches // (2 * RESUMES) % len(versions)  # a version may allow lists, but fail every watch
        for served in versions[first:] + versions[:first]:
            digest_store.begin_list()
            try:
                self._since = await listwatch.list_pages(
                    self._context.session, served, digest_store.listed, throttle=self._throttle
                )
            except KubeError as error:
                # A starting API server returns 429 briefly, and a change of version would rewrite every row.
                if error.status == 429 and not self._failures:
                    raise
                fallback.failed(error)
                continue
            if digest_store.unlisted:  # a list from another cluster does not prove that anything was deleted
                since, self._since = self._since, ""  # if the check fails, the list must be made again
                await self._context.confirm_identity()
                self._since = since
            digest_store.end_list()
            self._tell_supervisor()
            why = f": {_reason(fallback.errors[0])}" if fallback.errors else ""
            preferred, self._version = self.resource.version, served.version
            self._note = (
                "" if served.version == preferred else f"read as {served.version} because {preferred} fails{why}"
            )
            return
        raise fallback.error

    @contextlib.asynccontextmanager
    async def _throttle(self) -> AsyncIterator[None]:
        """Limit the pages in memory, and wait for room in the write queue."""
        async with self._context.retries if self._failures else self._context.lists:
            await self._context.write_queue.room(live=False)
            yield

    async def _watch(self, digest_store: DigestStore) -> None:
        context = self._context
        async with listwatch.watch(context.session, self.served, self._since) as events:
            if not self._unconfirmed:
                self._report(State.WATCHING, self._note)
            self._unconfirmed = True
            stable = asyncio.get_running_loop().call_later(STABLE_AFTER, self._recovered)
            try:
                async for event in events:
                    self._handle(digest_store, event)
                    await context.write_queue.room(live=True)
                self._recovered()
            finally:
                stable.cancel()

    def _handle(self, digest_store: DigestStore, event: WatchEvent) -> None:
        if event.record:
            digest_store.saw(event.record, gone=event.type == "DELETED")
            self._tell_supervisor()
        self._since = event.resource_version or self._since

    def _tell_supervisor(self) -> None:
        kind = self.resource.group_kind
        if kind in (kinds.CRD, kinds.API_SERVICE):
            self._context.kinds_changed.set()
        elif kind in (kinds.CLUSTER_ROLE, kinds.CLUSTER_ROLE_BINDING):
            self._context.rbac_changed.set()

    def _recovered(self) -> None:
        self._failures = self._failed_watches = self._failed_resumes = 0
        self._unconfirmed, self._was_readable = False, True
        self._report(State.WATCHING, self._note)

    def _failed(self, error: KubeError) -> float:
        """Record a failure. Return the seconds to wait before the next attempt."""
        status, now = error.status, time.monotonic()
        if not self._failures:
            self._failing_since = now
        self._failures += 1
        hung = isinstance(error, TimedOut) and not self._since  # a list that timed out has waited long enough
        self._failed_resumes += bool(self._since) and self._list_may_help(error)
        if status in (404, 410) or self._failed_resumes >= RESUMES:
            self._since, self._failed_resumes = "", 0
        if status == 404:
            self._context.kinds_changed.set()
        elif isinstance(error, Unreachable):
            self._context.probe_now.set()
        grace = LONG_GRACE if self._was_readable or status in (404, 410, 429) else GRACE
        if hung or (self._failures > 1 and now - self._failing_since >= grace):
            self._report(State.FORBIDDEN if status == 403 else State.FAILING, _reason(error))
        elif self.cover.state == State.WATCHING:
            self._report(State.SYNCING)
        if self._failures == 1 and status in (0, 410):  # a dropped connection or an old resourceVersion: routine
            return 0
        asked = error.retry_after if isinstance(error, ApiError) else None
        longest = listwatch.LAST_DELAY if now - self._failing_since >= grace else 2.0
        return max(min(asked or 0, listwatch.LAST_DELAY), listwatch.backoff(self._failures, longest))

    def _list_may_help(self, error: KubeError) -> bool:
        """Return True if a list could get past the error: by skipping an event that fails, or in another version."""
        if error.status == 429 or isinstance(error, TimedOut):  # overload, or a conversion webhook that is down
            return bool(self.resource.other_versions)
        return error.status != 401 and not isinstance(error, Unreachable)

    def _report(self, state: str, reason: str = "") -> None:
        self._polling = False
        if not self._leaving:
            self._publish(state, reason)
            if state != State.SYNCING:
                self.settled.set()

    def _publish(self, state: str, reason: str) -> None:
        cover = CoverageUpdate(self.resource.name, self.resource.group_kind, state, self.served, reason)
        if cover != self.cover:
            if state in Coverage.BLIND and state != self.cover.state:
                log.warning("Cannot read %s in cluster %s: %s", cover.name, self._context.name, reason)
            self.cover = cover
            self._context.write_queue.cover(cover, after_rows=state == State.WATCHING)


def _reason(error: KubeError) -> str:
    return " ".join(error.message.split()) if isinstance(error, ApiError) else str(error)
