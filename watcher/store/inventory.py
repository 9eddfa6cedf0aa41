"""Applies changes to the inventory and its history."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import msgspec

from limbo.records import GroupKind, ObjectRecord
from watcher.models import LONG, Event, Item, Tombstone, column
from watcher.store import bulk, namespace_labels
from watcher.store.history import DeletionState, HistoryEvent, advance
from watcher.store.messages import Change, digest, encode

_record = msgspec.json.Decoder(ObjectRecord).decode
_KEY = ("cluster_id", "uid")


def apply(cluster_id: int, changes: Sequence[Change]) -> Mapping[str, DeletionState]:
    """Apply the changes in order, in the caller's transaction. How they are split into calls makes no difference.

    Return the states that the objects had before, by UID.
    """
    if not changes:
        return {}
    stored = _load(cluster_id, {column(change.uid) for change in changes})
    states, returned = dict(stored), set()
    events: list[bulk.Row] = []
    for change in changes:
        uid = column(change.uid)
        state = states.get(uid)
        if state and state.record.group_kind != change.kind and _rank(state.record.group_kind) < _rank(change.kind):
            continue
        if state and state.ended and not change.gone:
            events = [row for row in events if (row["uid"], row["type"]) != (uid, Event.Type.GONE)]
            returned.add(uid)
        state, steps = advance(state, change)
        if state:
            states[uid] = state
            events += [_event(cluster_id, state, step) for step in steps]
    living = {uid: state for uid, state in states.items() if state is not stored.get(uid) and not state.ended}
    ended = {uid: state for uid, state in states.items() if state is not stored.get(uid) and state.ended}
    bulk.delete(Item, cluster_id, ended.keys() & stored.keys())
    bulk.delete(Tombstone, cluster_id, returned)
    bulk.delete(Event, cluster_id, returned, type=Event.Type.GONE)
    bulk.insert(Item, [_item(cluster_id, state) for state in living.values()], replace=_KEY)
    bulk.insert(Tombstone, [_tombstone(cluster_id, state) for state in ended.values()], replace=_KEY)
    bulk.insert(Event, events)
    namespace_labels.update(cluster_id, (state.record for state in (*ended.values(), *living.values())))
    return stored


def digests(cluster_id: int, kind: GroupKind) -> dict[str, int]:
    return dict(bulk.fetch(Item, ("uid", "digest"), cluster_id, kind=column(kind.kind), group=column(kind.group)))


def _rank(kind: GroupKind) -> tuple[bool, GroupKind]:
    """Rank Kubernetes' own kinds first, because some APIs serve the same object again under another kind."""
    return "." in kind.group and not kind.group.endswith(".k8s.io"), kind


def _load(cluster_id: int, uids: Collection[str]) -> dict[str, DeletionState]:
    states = {}
    for model, more in ((Tombstone, ("at",)), (Item, ())):
        for uid, body, requested, held, *at in bulk.fetch(
            model, ("uid", "body", "requested", "held", *more), cluster_id, uid=uids
        ):
            record = _record(body)
            asked = bulk.time_of(requested) if record.deletion_timestamp else None
            states[uid] = DeletionState(record, asked, tuple(held.split()), bulk.time_of(at[0]) if at else None)
    return states


def _words(words: Sequence[str]) -> str:
    return f" {' '.join(words)} ".replace("\0", "\ufffd") if words else ""


def _identity(cluster_id: int, record: ObjectRecord) -> bulk.Row:
    group, kind = record.group_kind
    return {"cluster_id": cluster_id, "uid": column(record.uid), "group": column(group), "kind": column(kind)}


def _stored(cluster_id: int, state: DeletionState, body: bytes) -> bulk.Row:
    record = state.record
    return _identity(cluster_id, record) | {
        "namespace": column(record.namespace or ""),
        "name": column(record.name, LONG),
        "owner": column(record.owners[0].uid) if record.owners else "",
        "mark": column(record.tracking_key, LONG),
        "body": body.decode(),
        "requested": bulk.time_text(state.requested or state.ended),
        "held": _words(state.held),
    }


def _item(cluster_id: int, state: DeletionState) -> bulk.Row:
    record, body = state.record, encode(state.record)
    return _stored(cluster_id, state, body) | {
        "more_owners": len(record.owners) > 1,
        "finalizers": _words(record.finalizers),
        "deleting": record.deletion_timestamp is not None,
        "digest": digest(body),
    }


def _tombstone(cluster_id: int, state: DeletionState) -> bulk.Row:
    return _stored(cluster_id, state, encode(state.record)) | {
        "scope": column(state.record.ref.scope or ""),
        "at": bulk.time_text(state.ended),
        "witnessed": state.witnessed,
    }


def _event(cluster_id: int, state: DeletionState, step: HistoryEvent) -> bulk.Row:
    return _identity(cluster_id, state.record) | {
        "scope": column(state.record.ref.scope or ""),
        "type": str(step.type),
        "at": bulk.time_text(step.at),
        "witnessed": state.witnessed,
        "finalizer": column(step.finalizer, 317),
        "seconds": step.seconds,
        "before": step.before,
        "after": step.after,
    }
