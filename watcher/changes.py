"""What the event loop tells the writer."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from concurrent.futures import Future
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from watcher.records import Kind, Record, Resource


class Change(Struct, frozen=True, gc=False):
    """An object as it now is or, if it is `gone`, as it last was."""

    kind: Kind
    uid: str
    record: Record | None  # None: a list lacked it, so only the inventory knows what it was
    at: datetime  # by the cluster's clock
    witnessed: bool  # from a watch, not from a list
    gone: bool = False


class Cover(Struct, frozen=True):
    """A row of Coverage."""

    name: str
    kind: Kind
    state: str
    resource: Resource | None = None
    reason: str = ""


class Retire(Struct, frozen=True):
    """Discovery no longer has this kind, or this failing group."""

    name: str
    kind: Kind
    at: datetime


class Status(Struct, frozen=True):
    """Columns of the Cluster."""

    columns: dict[str, Any]


class Question(Struct, frozen=True):
    """A read, given the cluster's id, that must see everything sent before it."""

    read: Callable[[int], Any]
    answer: Future[Any]


Entry = Change | Cover | Retire | Status | Question

encode = msgspec.json.Encoder().encode


def digest(body: bytes) -> int:
    """Of an encoded Record. It fits a signed 64-bit column."""
    return int.from_bytes(hashlib.blake2b(body, digest_size=8).digest(), signed=True)
