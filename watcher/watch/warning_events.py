"""Watches for Warning events, which diagnosis quotes. They are not stored, and only outdate findings."""

from __future__ import annotations

import asyncio
import contextlib
import time

from limbo.diagnosis.core.dependencies import ObjectChange
from limbo.kube import listwatch
from limbo.kube.errors import KubeError
from limbo.records import APIResource
from watcher.watch.context import WatchContext


async def follow_warnings(context: WatchContext, events: APIResource) -> None:
    failures = 0
    while True:
        began = time.monotonic()
        with contextlib.suppress(KubeError):
            resource_version = await listwatch.revision(context.session, events)
            async with listwatch.watch(context.session, events, resource_version) as stream:
                context.write_queue.touch(events.group_kind)  # an event may have arrived between two watches
                async for event in stream:
                    if event.record and (about := event.about):
                        change = ObjectChange(about.uid, about.namespace or None, about.name)
                        context.write_queue.touch(events.group_kind, change if about.name else None)
        failures = 1 if time.monotonic() - began > listwatch.LAST_DELAY else failures + 1
        await asyncio.sleep(listwatch.backoff(failures))
