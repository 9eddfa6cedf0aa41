"""Records in memory, found quickly by any of the Cluster protocol's filters."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from watcher.records import SDK_OWNER, Kind, Record

# The values under which each filter finds a record, the most selective filter first.
_VALUES: dict[str, Callable[[Record], Iterable[Hashable]]] = {
    "uid": lambda record: (record.uid,),
    "owner": lambda record: {owner.uid for owner in record.owners},
    "name": lambda record: (record.name,),
    "mark": lambda record: (record.mark,),
    "finalizer": lambda record: set(record.finalizers),
    "namespace": lambda record: (record.namespace,),
}


class Index:
    """Never changes. Each lookup table is built when first needed, for a healthy cluster needs hardly any."""

    def __init__(self, by_kind: Mapping[Kind, Sequence[Record]]) -> None:
        self.by_kind = by_kind
        self._tables: dict[tuple[Kind | None, str], dict[Hashable, list[Record]]] = {}

    def __iter__(self) -> Iterator[Record]:
        for records in self.by_kind.values():
            yield from records

    def __len__(self) -> int:
        return sum(map(len, self.by_kind.values()))

    def find(self, kind: Kind | None = None, **filters: str | None) -> Sequence[Record]:
        wanted = [(name, value) for name in _VALUES if (value := filters.get(name)) is not None]
        if not wanted:
            return list(self._of(kind))
        (first, value), *rest = wanted
        found = self._table(kind, first).get(value, ())
        return [record for record in found if all(value in _VALUES[name](record) for name, value in rest)]

    @cached_property
    def deleting(self) -> Sequence[Record]:
        return [record for record in self if record.deletion]

    def suspects(self) -> list[Record]:
        absent = {owner.uid for record in self for owner in record.owners}
        absent.difference_update(record.uid for record in self)
        return [
            record
            for record in self
            if record.deletion
            or SDK_OWNER in record.annotations
            or (record.owners and any(owner.uid in absent for owner in record.owners))
        ]

    def _of(self, kind: Kind | None) -> Iterable[Record]:
        return self if kind is None else self.by_kind.get(kind, ())

    def _table(self, kind: Kind | None, name: str) -> dict[Hashable, list[Record]]:
        if (kind, name) not in self._tables:
            table: dict[Hashable, list[Record]] = {}
            for record in self._of(kind):
                for value in _VALUES[name](record):
                    table.setdefault(value, []).append(record)
            self._tables[kind, name] = table
        return self._tables[kind, name]
