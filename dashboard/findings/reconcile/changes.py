"""Works out which findings a change in the cluster outdates."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property

from django.db.models import Exists, F, OuterRef
from django.db.models.functions import Trim

from dashboard.findings.models import Finding
from dashboard.findings.reconcile import dependents
from limbo import kinds
from limbo.diagnosis.core.dependencies import ANY_KIND
from limbo.diagnosis.core.grouping import grouped
from limbo.diagnosis.core.model import State
from watcher.models import LONG, Cluster, Item, column
from watcher.store import bulk, revisions

MANY_ALIKE = 10


class Changes:
    """What has changed in a cluster since it had the stamps `before`."""

    def __init__(self, row: Cluster, before: Mapping[str, int]) -> None:
        self._row = row
        by_kind = revisions.between(row.pk, before, row.stamps)
        self._whole_kinds = {kind for kind, objects in by_kind.items() if objects is None}
        self._objects = [(kind, change) for kind, objects in by_kind.items() for change in objects or ()]

    def __bool__(self) -> bool:
        return bool(self._whole_kinds or self._objects)

    @cached_property
    def keys(self) -> set[str]:
        """The dependencies that are outdated."""
        keys = self._whole_kinds.union(*(change.keys(kind) for kind, change in self._objects))
        return keys | {ANY_KIND} if self._whole_kinds - {str(kinds.EVENT)} else keys

    @property
    def may_leave_leftovers(self) -> bool:
        """True if an object was deleted, or one that belongs to an owner or a release has changed."""
        return ANY_KIND in self.keys or any(one.deleted or one.owners or one.tracking_keys for _, one in self._objects)

    def with_own_changes(self) -> Iterable[str]:
        """Return the UIDs of the open findings whose object has changed, has a new event, or has changed dependents.

        A finding can have the new record already, if that was stored during its diagnosis, and still use old results.
        """
        uids = {change.uid for _, change in self._objects}
        if names := {column(change.name, LONG) for _, change in self._objects if not change.uid}:
            uids.update(Finding.objects.open().filter(cluster=self._row, name__in=names).values_list("uid", flat=True))
        return dependents.open_findings(self._row, uids.union(*(change.owners for _, change in self._objects)))

    def undiagnosed(self, everything: bool) -> tuple[list[str], list[str]]:
        """Return the UIDs of the objects whose finding is missing or is for an older record, and of deleted ones.

        Objects with different kinds and finalizers alternate, so that thousands with one cause do not delay another.
        Where many are alike, only one is in the first list, and the others are in the second.
        """
        uids = {column(change.uid) for _, change in self._objects if change.in_record}
        if everything or self._whole_kinds:
            uids |= self._search(None if everything else {name.partition(".")[0] for name in self._whole_kinds})
        if not uids:
            return [], []
        diagnosed = dependents.open_findings(self._row, uids)
        items = bulk.fetch(Item, ("uid", "digest", "deleting", "kind", "finalizers"), self._row.pk, uid=uids)
        groups = grouped(
            ((kind, finalizers), uid)
            for uid, digest, deleting, kind, finalizers in sorted(items)
            if (deleting or uid in diagnosed) and diagnosed.get(uid) != digest
        )
        deleted = sorted(diagnosed.keys() - {uid for uid, *_ in items})
        turns = sorted(
            (turn, uid, turn > 0 and len(group) > MANY_ALIKE)
            for group in (deleted, *groups.values())
            for turn, uid in enumerate(group)
        )
        return [uid for _, uid, alike in turns if not alike], [uid for _, uid, alike in turns if alike]

    def _search(self, names: set[str] | None) -> set[str]:
        """Compare the objects of these kinds, or of all, with their findings."""
        items = Item.objects.filter(cluster=self._row)
        findings = Finding.objects.open().filter(cluster=self._row)
        # Look up by UID only. The `+ 0` stops the query planner from choosing an index that scans many rows.
        current = Finding.objects.filter(uid=OuterRef("uid"), source=OuterRef("digest"))
        current = current.alias(cluster_pk=F("cluster_id") + 0).filter(cluster_pk=self._row.pk)
        deleting = items.filter(deleting=True)
        if names:
            # Skip unchanged kinds. Trim() stops the planner from scanning every object of a kind by its index.
            deleting = deleting.alias(of_kind=Trim("kind")).filter(of_kind__in=names)
            findings = findings.filter(kind__in=names)
        new = deleting.exclude(Exists(current.exclude(state=State.RESOLVED)))
        old = findings.exclude(Exists(items.filter(uid=OuterRef("uid"), digest=OuterRef("source"))))
        return {*new.values_list("uid", flat=True), *old.values_list("uid", flat=True)}
