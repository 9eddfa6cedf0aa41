"""Notices new events that are not Normal, which diagnosis quotes. None is stored: only a stamp changes."""

from __future__ import annotations

import asyncio
import contextlib
import time

from watcher.kube import streams
from watcher.kube.errors import KubeError
from watcher.link import Link
from watcher.records import Resource


async def follow_warnings(link: Link, events: Resource) -> None:
    failures = 0
    while True:
        began = time.monotonic()
        with contextlib.suppress(KubeError):
            since = await streams.revision(link.session, events)
            async with streams.watch(link.session, events, since, fields="type!=Normal") as stream:
                link.backlog.touch(events.key)  # for any that came between two watches
                async for event in stream:
                    if event.record:
                        link.backlog.touch(events.key)
        failures = 1 if time.monotonic() - began > streams.LAST_DELAY else failures + 1
        await asyncio.sleep(streams.backoff(failures))
