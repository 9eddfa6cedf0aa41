"""Records what a result was computed from, so that a change in the cluster outdates only the results that it affects.

Each read adds two keys to a result's dependencies. One is the name of the kind, such as `Pod`. The other is a narrow
key for the objects that were asked for, such as `Pod full shop name=web-0`. A change to one object produces every
narrow key that could have selected it. A change of unknown extent, such as a new list, produces the name of the kind.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from msgspec import Struct

from limbo import kinds
from limbo.diagnosis.core.model import Unchecked
from limbo.records import GroupKind, ObjectRecord

ANY_KIND = "*"
COVERAGE = "?"  # which kinds are served and readable
# The results that summarise all Terminating objects. They are expensive, so the caller decides when they are outdated.
OTHER_DELETIONS = "!"

# A result with more keys than this gets wider ones, so that each result that uses it does not have to copy them all.
MOST_KEYS = 150

_METADATA, _FULL = "metadata", "full"
_FINALIZERS = "finalizers"


@dataclass(slots=True)
class Dependencies:
    """What a result depends on, which determines when it must be recomputed."""

    reads: set[str] = field(default_factory=set)
    unreadable: set[str] = field(default_factory=set)  # kinds that it needed but could not read
    unchecked: set[Unchecked] = field(default_factory=set)
    requeue_at: datetime | None = None

    def requeue(self, moment: datetime | None) -> None:
        if moment and (self.requeue_at is None or moment < self.requeue_at):
            self.requeue_at = moment

    def absorb(self, other: Dependencies) -> None:
        self.reads |= other.reads
        self.unreadable |= other.unreadable
        self.unchecked |= other.unchecked
        self.requeue(other.requeue_at)

    @property
    def kinds(self) -> set[str]:
        """The keys that are not narrow."""
        return {key for key in self.reads if " " not in key}


def _key(kind: GroupKind | str, part: str, namespace: str | None = None, selector: str = "") -> str:
    return f"{kind} {part} {namespace or ''} {selector}"


def kind_of(key: str) -> str:
    return key.partition(" ")[0]


def _tool(tracking_key: str) -> str:
    """Return only the tool's part of a tracking key, so that the objects of one kind share their dependencies."""
    return f"tool={tracking_key.partition(':')[0]}"


def records_keys(kind: GroupKind | None, filters: Mapping[str, str | None]) -> tuple[str, str]:
    """Return the keys of a read of records, or of deleted objects."""
    name, namespace = str(kind) if kind else ANY_KIND, filters.get("namespace")
    if owner := filters.get("owner"):
        return name, _key(ANY_KIND, _METADATA, None, f"owner={owner}")
    if tracking_key := filters.get("tracking_key"):
        return name, _key(ANY_KIND, _METADATA, None, _tool(tracking_key))
    if kind and (uid := filters.get("uid")):
        return name, _key(name, _METADATA, None, f"uid={uid}")
    return name, _key(name, _METADATA, namespace, f"name={called}" if kind and (called := filters.get("name")) else "")


def full_keys(kind: GroupKind, namespace: str | None = None, name: str = "") -> tuple[str, str]:
    """Return the keys of a read of full objects. Unlike a read of records, it also depends on their status."""
    return str(kind), _key(kind, _FULL, namespace, name and f"name={name}")


def finalizers_keys(kind: GroupKind) -> tuple[str, str]:
    """Return the keys of a read of the finalizers that are in use on a kind."""
    return str(kind), _key(kind, _METADATA, None, _FINALIZERS)


def waiting_key(incident_or_uid: str) -> str:
    """Return the key of the deletions that wait for one incident, or for one object."""
    return _key(OTHER_DELETIONS, _METADATA, None, incident_or_uid)


def without_own(keys: set[str], record: ObjectRecord) -> set[str]:
    """Return the keys, less those that select only this object, its events or its dependents."""
    kind, namespace, name = record.group_kind, record.namespace, f"name={record.name}"
    events = _key(kinds.EVENT, _FULL, namespace, name)
    rest = keys - {
        events,
        _key(kind, _FULL, namespace, name),
        _key(kind, _METADATA, namespace, name),
        _key(kind, _METADATA, None, f"uid={record.uid}"),
        _key(ANY_KIND, _METADATA, None, f"owner={record.uid}"),
        waiting_key(record.uid),
    }
    # Events are selected by name, so those of another kind's object with the same name have the same key.
    same_name = _key("", _FULL, namespace, name)
    return rest | {events} if events in keys and any(key.endswith(same_name) for key in rest) else rest


def without_any_kind(keys: set[str]) -> set[str]:
    """Return the keys, less those that an object of any kind can outdate. Those for a few owners' dependents stay."""
    owners = {key for key in keys if key.startswith(_key(ANY_KIND, _METADATA, None, "owner="))}
    rest = {key for key in keys if kind_of(key) != ANY_KIND}
    return rest | owners if len(owners) <= MOST_KEYS // 5 else rest


def widened(keys: Collection[str]) -> Collection[str]:
    """Return the keys or, if there are very many, fewer keys that cover the same objects."""
    for kept_fields in (3, 2):  # first to whole namespaces, then to whole kinds
        if len(keys) > MOST_KEYS:
            keys = {_key(*key.split(" ", 3)[:kept_fields]) if " " in key else key for key in keys}
    return keys


class ObjectChange(Struct, frozen=True, array_like=True, gc=False):
    """A change to one object, with enough of its metadata to tell which reads it affects.

    For an Event, the fields are those of the object that it is about, and the UID may be empty.
    """

    uid: str
    namespace: str | None
    name: str
    in_record: bool = False  # False if only its spec or status changed
    in_finalizers: bool = False
    owners: tuple[str, ...] = ()  # their UIDs, before and after the change
    tracking_keys: tuple[str, ...] = ()
    deleted: bool = False

    @classmethod
    def of_status(cls, record: ObjectRecord) -> ObjectChange:
        return cls(record.uid, record.namespace, record.name)

    @classmethod
    def between(cls, before: ObjectRecord | None, after: ObjectRecord | None) -> ObjectChange:
        """Describe a creation, an update or a deletion."""
        records = [record for record in (before, after) if record]
        return cls(
            records[0].uid,
            records[0].namespace,
            records[0].name,
            True,
            (before.finalizers if before else ()) != (after.finalizers if after else ()),
            tuple({owner.uid for record in records for owner in record.owners}),
            tuple({record.tracking_key for record in records} - {""}),
            after is None,
        )

    def keys(self, kind: str) -> Iterator[str]:
        """Yield every narrow key whose read may now have another result."""
        name = f"name={self.name}"
        yield from (_key(kind, _FULL), _key(kind, _FULL, self.namespace), _key(kind, _FULL, self.namespace, name))
        if not self.in_record:
            return
        for namespace in (None, self.namespace):
            yield from (_key(kind, _METADATA, namespace), _key(kind, _METADATA, namespace, name))
            yield _key(ANY_KIND, _METADATA, namespace)
        yield _key(kind, _METADATA, None, f"uid={self.uid}")
        yield from (_key(ANY_KIND, _METADATA, None, f"owner={owner}") for owner in self.owners)
        yield from (_key(ANY_KIND, _METADATA, None, _tool(key)) for key in self.tracking_keys)
        if self.in_finalizers:
            yield _key(kind, _METADATA, None, _FINALIZERS)


def waiting_keys(incidents_or_uids: Iterable[str]) -> set[str]:
    """Return the keys to outdate when a deletion that waits for these incidents or objects has changed."""
    keys = set(map(waiting_key, incidents_or_uids))
    return keys | {_key(OTHER_DELETIONS, _METADATA)} if keys else keys
