"""One cluster's state: the objects that were added to the calm ones, their recent changes, and the open watches."""

from __future__ import annotations

import asyncio
import uuid
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from bench.mock.kinds import FIRST_VERSION, GROUP, NAMESPACES, Encoded, Json, Kind

KEPT_EVENTS = 50_000  # for each kind; a watch that resumes from before these gets a 410


class Event(NamedTuple):
    version: int
    type: bytes
    object: Encoded


class Store:
    """One kind in one cluster."""

    def __init__(self, kind: Kind) -> None:
        self.kind = kind
        self.added: dict[tuple[str | None, str], Encoded] = {}  # by namespace and name
        self.events: deque[Event] = deque()
        self.compacted = 0  # the version of the last event that was dropped
        self.watches: set[asyncio.Queue[Event | None]] = set()  # None ends a watch

    def record(self, event: Event) -> None:
        self.events.append(event)
        if len(self.events) > KEPT_EVENTS:
            self.compacted = self.events.popleft().version
        for watch in self.watches:
            watch.put_nowait(event)


class Cluster:
    def __init__(self, number: int, kinds: Iterable[Kind]) -> None:
        self.number, self.version = number, FIRST_VERSION
        self.stores = {kind.plural: Store(kind) for kind in kinds}
        active = {"spec": {"finalizers": ["kubernetes"]}, "status": {"phase": "Active"}}
        for name in ("kube-system", *(f"ns-{n}" for n in range(NAMESPACES))):
            self.put(self.make("namespaces", name, body=active))
        for kind in (store.kind for store in self.stores.values() if store.kind.group == GROUP):
            self.put(self.make("customresourcedefinitions", f"{kind.plural}.{GROUP}", body=_definition(kind)))

    @property
    def size(self) -> int:
        return sum(store.kind.count + len(store.added) for store in self.stores.values())

    def uid(self, plural: str, name: str) -> str:
        return str(uuid.uuid5(uuid.NAMESPACE_URL, f"{self.number}/{plural}/{name}"))

    def make(
        self, plural: str, name: str, namespace: str = "ns-0", metadata: Json | None = None, body: Json | None = None
    ) -> Json:
        return self.stores[plural].kind.make(name, self.uid(plural, name), namespace, metadata or {}, body or {})

    def put(self, obj: Json) -> None:
        """Create or replace an object."""
        store, key = self._place(obj)
        store.added[key] = self._record(store, b"MODIFIED" if key in store.added else b"ADDED", obj)

    def remove(self, obj: Json) -> None:
        store, key = self._place(obj)
        del store.added[key]
        self._record(store, b"DELETED", obj)

    def _place(self, obj: Json) -> tuple[Store, tuple[str | None, str]]:
        return self.stores[f"{obj['kind'].lower()}s"], (obj["metadata"].get("namespace"), obj["metadata"]["name"])

    def _record(self, store: Store, event_type: bytes, obj: Json) -> Encoded:
        self.version += 1
        obj["metadata"]["resourceVersion"] = str(self.version)
        store.record(Event(self.version, event_type, encoded := Encoded.of(obj)))
        return encoded


def _definition(kind: Kind) -> Json:
    return {
        "spec": {
            "group": kind.group,
            "scope": "Namespaced",
            "names": {"kind": kind.name, "plural": kind.plural},
            "versions": [{"name": "v1", "served": True, "storage": True}],
        },
        "status": {"conditions": [{"type": "Established", "status": "True"}], "storedVersions": ["v1"]},
    }
