"""Serves the Kubernetes API of each cluster under its name, and counts the requests.

| Count | Requests |
| probe | /readyz, /version, and lists with a limit of 1 |
| discovery | /api and /apis |
| list | Each page of an unfiltered list of a whole kind |
| read | Any other get or list |
| review | Access reviews |
| watch | Watches that began; `dropped` counts those that the client ended |
| queued | The gets and lists above that had to wait in the queue |
"""

from __future__ import annotations

import asyncio
import contextlib
from collections import Counter
from collections.abc import Mapping, Sequence

import msgspec
from aiohttp import web

from bench.mock.cluster import Cluster, Event, Store
from bench.mock.kinds import NAMESPACES, Json, Kind

_VERBS = ["get", "list", "watch", "delete", "patch", "deletecollection"]
_EVENTS_PER_WRITE = 200


class Api:
    def __init__(self, kinds: Sequence[Kind], clusters: Mapping[str, Cluster]) -> None:
        self.clusters = clusters
        self.counts: Counter[str] = Counter()
        self.latency = 0.0  # seconds before every response
        self.queue = 0.0  # further seconds before a get or list, as under API Priority and Fairness
        self._fixed = {
            "api": ("discovery", _discovery([kind for kind in kinds if not kind.group])),
            "apis": ("discovery", _discovery([kind for kind in kinds if kind.group])),
            "readyz": ("probe", b"ok"),
            "version": ("probe", b'{"gitVersion":"v1.34.0"}'),
        }

    async def handle(self, request: web.Request) -> web.StreamResponse:
        name, root, *path = request.path.strip("/").split("/")
        if self.latency:
            await asyncio.sleep(self.latency)
        if request.method == "POST" and path[-1].endswith("accessreviews"):
            self.counts["review"] += 1
            return _json(b'{"status":{"allowed":true}}', 201)
        if request.method != "GET":
            raise web.HTTPMethodNotAllowed(request.method, ["GET"])
        if not path and root in self._fixed:
            count, body = self._fixed[root]
            self.counts[count] += 1
            return _json(body)
        return await self._resource(request, self.clusters[name], path[1 if root == "api" else 2 :])

    async def _resource(self, request: web.Request, cluster: Cluster, path: list[str]) -> web.StreamResponse:
        namespace, query = None, request.query
        if len(path) > 2 and path[0] == "namespaces":
            namespace, path = path[1], path[2:]
        store = cluster.stores.get(path[0]) if 0 < len(path) <= 2 else None
        metadata_only = "PartialObjectMetadata" in request.headers.get("Accept", "")
        if store and query.get("watch"):
            return await self._watch(request, store, metadata_only)
        selector = query.get("fieldSelector") or query.get("labelSelector") or ""
        whole_kind = store and len(path) == 1 and not namespace and not selector
        self.counts["probe" if query.get("limit") == "1" else "list" if whole_kind else "read"] += 1
        if self.queue:
            self.counts["queued"] += 1
            await asyncio.sleep(self.queue)
        if store and len(path) == 1:
            return _json(_list(cluster, store, namespace, selector, query, metadata_only))
        if store and (found := _named(cluster, store, namespace, path[1], metadata_only)):
            return _json(found[0])
        return _json(msgspec.json.encode(_status(404, "NotFound")), 404)

    async def _watch(self, request: web.Request, store: Store, metadata_only: bool) -> web.StreamResponse:
        self.counts["watch"] += 1
        if (since := int(request.query["resourceVersion"])) < store.compacted:
            return _json(msgspec.json.encode({"type": "ERROR", "object": _status(410, "Expired")}) + b"\n")
        watch: asyncio.Queue[Event | None] = asyncio.Queue()
        for missed in (event for event in store.events if event.version > since):
            watch.put_nowait(missed)
        store.watches.add(watch)
        timeout = asyncio.get_running_loop().call_later(int(request.query["timeoutSeconds"]), watch.put_nowait, None)
        response, dropped = web.StreamResponse(headers={"Content-Type": "application/json"}), True
        try:
            with contextlib.suppress(ConnectionError):
                await response.prepare(request)
                await _stream(watch, response, metadata_only)
                dropped = False
        finally:
            self.counts["dropped"] += dropped
            store.watches.remove(watch)
            timeout.cancel()
        return response


async def _stream(watch: asyncio.Queue[Event | None], response: web.StreamResponse, metadata_only: bool) -> None:
    lines = []
    while event := await watch.get():
        lines.append(b'{"type":"%s","object":%s}\n' % (event.type, event.object[metadata_only]))
        if watch.empty() or len(lines) == _EVENTS_PER_WRITE:
            await response.write(b"".join(lines))
            lines.clear()
    await response.write(b"".join(lines))


def _named(cluster: Cluster, store: Store, namespace: str | None, name: str, metadata_only: bool) -> list[bytes]:
    """Return the objects with this name, in one namespace or in all."""
    places = [namespace] if namespace or not store.kind.namespaced else [f"ns-{n}" for n in range(NAMESPACES)]
    found = [store.added[place, name][metadata_only] for place in places if (place, name) in store.added]
    index = store.kind.index_of(name, namespace)
    return found if index is None else [*found, store.kind.render(cluster.number, index, metadata_only)]


def _list(
    cluster: Cluster, store: Store, namespace: str | None, selector: str, query: Mapping[str, str], metadata_only: bool
) -> bytes:
    kind, items, more = store.kind, [], ""
    if selector.startswith("metadata.name="):
        items = _named(cluster, store, namespace, selector.removeprefix("metadata.name="), metadata_only)
    elif not selector:
        calm = kind.indexes(namespace)
        added = [obj for (its_namespace, _), obj in store.added.items() if namespace in (None, its_namespace)]
        start, total = int(query.get("continue") or 0), len(calm) + len(added)
        end = start + (int(query.get("limit") or 0) or total)
        items = [kind.render(cluster.number, index, metadata_only) for index in calm[start:end]]
        items += [obj[metadata_only] for obj in added[max(0, start - len(calm)) : max(0, end - len(calm))]]
        more = str(end) if end < total else ""
    head = {
        "apiVersion": "meta.k8s.io/v1" if metadata_only else kind.api_version,
        "kind": "PartialObjectMetadataList" if metadata_only else f"{kind.name}List",
        "metadata": {"resourceVersion": str(cluster.version), "continue": more},
    }
    return b'%s,"items":[%s]}' % (msgspec.json.encode(head)[:-1], b",".join(items))


def _discovery(kinds: Sequence[Kind]) -> bytes:
    groups: dict[str, list[Json]] = {}
    for kind in kinds:
        groups.setdefault(kind.group, []).append(
            {
                "resource": kind.plural,
                "singularResource": kind.name.lower(),
                "responseKind": {"group": kind.group, "version": "v1", "kind": kind.name},
                "scope": "Namespaced" if kind.namespaced else "Cluster",
                "verbs": _VERBS,
            }
        )
    items = [
        {"metadata": {"name": group}, "versions": [{"version": "v1", "freshness": "Current", "resources": resources}]}
        for group, resources in groups.items()
    ]
    return msgspec.json.encode({"kind": "APIGroupDiscoveryList", "items": items})


def _status(code: int, reason: str) -> Json:
    return {"kind": "Status", "code": code, "reason": reason, "message": reason}


def _json(body: bytes, status: int = 200) -> web.Response:
    return web.Response(body=body, status=status, content_type="application/json")
