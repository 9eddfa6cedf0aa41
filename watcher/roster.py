"""Keeps one follower for each kind that discovery serves, as kinds come and go."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from watcher import kinds
from watcher.changes import Cover, Retire
from watcher.follower import GRACE, Follower
from watcher.kube.discovery import Discovery, versions_of
from watcher.link import Link
from watcher.models import Coverage
from watcher.records import BlindSpot, Kind, Resource
from watcher.warning_events import follow_warnings

State = Coverage.State

EXCLUDED = "excluded by the config file"
DRAIN = 15.0  # the server ends a deleted kind's watch within seconds; another's may go on for minutes
# These say which kinds there are and what is being deleted, so they are listed before the rest.
_FIRST = (kinds.CRD, kinds.API_SERVICE, kinds.NAMESPACE)


class Roster:
    def __init__(self, link: Link, tasks: asyncio.TaskGroup, stored: Iterable[Cover], exclude: Sequence[str]) -> None:
        self._link, self._tasks, self._exclude = link, tasks, exclude
        self._covers = {cover.name: cover for cover in stored}  # of the rest: a follower has its own
        self._followers: dict[str, tuple[Follower, asyncio.Task[None]]] = {}
        self._leavers: dict[str, asyncio.Task[None]] = {}
        self._failing_since: dict[str, float] = {}
        self._warnings: asyncio.Task[None] | None = None

    @property
    def followers(self) -> list[Follower]:
        return [follower for follower, _ in self._followers.values()]

    @property
    def undecided(self) -> bool:
        """Whether a group's discovery has begun to fail, which may yet pass."""
        return any(self._covers[name].state == State.SYNCING for name in self._failing_since)

    async def settled(self) -> None:
        """Returns at a moment when every kind has been listed, or given up on."""

        def waiting(follower: Follower) -> bool:
            return not follower.settled.is_set() or follower.cover.state == State.SYNCING

        while self.undecided or self._leavers or any(map(waiting, self.followers)):
            await asyncio.sleep(0.05)

    def reconcile(self, found: Discovery) -> None:
        known = self._covers | {follower.cover.name: follower.cover for follower in self.followers}
        failing = {spot.group for spot in found.failures}
        # What a failing group served is unknown, not gone.
        resources = {c.kind: c.resource for c in known.values() if c.resource and c.kind.group in failing}
        resources |= {
            follower.resource.key: follower.resource
            for follower in self.followers
            if follower.resource.key in resources
        }
        resources |= found.resources
        served = {resource.name: resource for resource in resources.values()}
        self._failing_since = {
            s.resource: self._failing_since.get(s.resource, time.monotonic()) for s in found.failures
        }
        for name in known.keys() - served.keys() - self._failing_since.keys():
            self._retire(known[name])
        for resource in sorted(served.values(), key=lambda resource: resource.key not in _FIRST):
            self._serve(resource, known.get(resource.name))
        for spot in found.failures:
            self._fail(spot, known.get(spot.resource))
        if not self._warnings and (events := resources.get(kinds.EVENT)) and not self._excluded(events.name):
            self._warnings = self._tasks.create_task(follow_warnings(self._link, events))

    def _excluded(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self._exclude)

    def _serve(self, resource: Resource, before: Cover | None) -> None:
        name, verbs = resource.name, set(resource.verbs)
        if leaver := self._leavers.pop(name, None):
            leaver.cancel()
        if name in self._followers:
            follower, task = self._followers[name]
            if _access(follower.resource) == _access(resource):
                follower.update(resource)
                return
            del self._followers[name]
            task.cancel()
        if resource.key in kinds.UNFOLLOWED or "list" not in verbs or not verbs & {"watch", "delete"}:
            self._cover(Cover(name, resource.key, State.UNFOLLOWED, resource))
        elif self._excluded(name):
            self._cover(Cover(name, resource.key, State.EXCLUDED, resource, EXCLUDED))
        else:
            self._covers.pop(name, None)
            follower = Follower(self._link, resource, before)
            self._followers[name] = follower, self._tasks.create_task(follower.run())

    def _fail(self, spot: BlindSpot, before: Cover | None) -> None:
        lasting = time.monotonic() - self._failing_since[spot.resource] >= GRACE
        state = State.FAILING if lasting or (before and before.state == State.FAILING) else State.SYNCING
        state = State.EXCLUDED if self._excluded(f"*.{spot.group}") else state
        self._cover(Cover(spot.resource, Kind(spot.group, ""), state, reason=spot.reason))

    def _cover(self, cover: Cover) -> None:
        if self._covers.get(cover.name) != cover:
            self._covers[cover.name] = cover
            self._link.backlog.cover(cover, after_rows=False)

    def _retire(self, cover: Cover) -> None:
        if cover.state == State.UNSERVED and self._excluded(cover.name):  # the user has given its objects up
            self._cover(cover := Cover(cover.name, cover.kind, State.EXCLUDED, reason=EXCLUDED))
        self._covers.pop(cover.name, None)
        self._leavers[cover.name] = self._tasks.create_task(self._see_off(cover, self._followers.pop(cover.name, None)))

    async def _see_off(self, cover: Cover, followed: tuple[Follower, asyncio.Task[None]] | None) -> None:
        """Discovery can lose a kind before its watch has brought the last deletions."""
        backlog = self._link.backlog
        if followed:
            follower, task = followed
            follower.leave()
            if follower.empty:
                backlog.cover(Retire(cover.name, cover.kind, self._link.now()), after_rows=True)
            try:
                await asyncio.wait([task], timeout=DRAIN)
                while not task.done() and backlog.full(live=True):
                    await asyncio.wait([task], timeout=DRAIN)
            finally:
                task.cancel()
        elif cover.kind.kind and cover.state != State.UNSERVED:
            await asyncio.sleep(GRACE)  # a server that has just started may not have announced every kind yet
        for follower in self.followers:
            if follower.resource.key == kinds.CRD:  # whether its definition went too decides what becomes of it
                await follower.settled.wait()
        backlog.cover(Retire(cover.name, cover.kind, self._link.now()), after_rows=True)
        del self._leavers[cover.name]


def _access(resource: Resource) -> tuple[object, ...]:
    """What a follower cannot change without starting again."""
    return resource.kind, [served.version for served in versions_of(resource)], {"list", "watch"} & {*resource.verbs}
