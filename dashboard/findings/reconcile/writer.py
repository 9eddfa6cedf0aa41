"""Converts diagnoses to Finding rows, and saves only the rows that changed."""

import hashlib
import logging
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

import msgspec
from django.utils import timezone

from dashboard.findings.models import FLAGGED, OPEN, Finding
from dashboard.findings.reconcile import data_loss, dependents, forced_removals, incidents
from dashboard.findings.reconcile.stored_cluster import decode_record
from dashboard.findings.signals import forcing_plans
from limbo import kinds
from limbo.diagnosis.core import text
from limbo.diagnosis.core.causes import TRANSIENT_CAUSES
from limbo.diagnosis.core.dependencies import ANY_KIND, Dependencies
from limbo.diagnosis.core.model import CATCHING_UP, Diagnosis, State, Unchecked
from limbo.diagnosis.core.serialize import finding_id
from limbo.diagnosis.engine import Engine
from limbo.records import ObjectRecord
from watcher.models import LONG, Cluster, Item, Tombstone, column
from watcher.store import bulk, messages

log = logging.getLogger(__name__)

_ON_DEMAND = {str(kind) for kind in kinds.NOT_WATCHED}  # ANY_KIND does not include these
_FORCED_FIELDS = ("forced", "possibly_forced", "forced_why", "forced_by_plan")


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def _body_for_history(row: Finding) -> str:
    """Return the diagnosis to keep in history.

    A controller that was just fixed needs time to catch up, so a transient cause replaces the earlier one only after it
    has lasted for CATCHING_UP.
    """
    return row.told if row.told and (not row.cause or timezone.now() - row.changed < CATCHING_UP) else row.body


def _awaited(found: Diagnosis) -> set[str]:
    """Return the incidents and UIDs whose remedies mention this deletion: by counting it, or by what it destroys."""
    refs = [cause.controller.workload for cause in found.causes if cause.controller]
    keys = set[str]()
    if any(remedy.destroys_count for remedy in found.remedies):
        keys.update(cause.incident for cause in found.causes)
        refs += [*(cause.culprit for cause in found.causes), *(edge.target for edge in found.chain)]
    return keys | {ref.uid for ref in refs if ref and ref.uid}


def _outline(found: Diagnosis) -> object:
    """Return the parts that other findings' remedies depend on. A new error message, say, is not one of them."""
    causes = [(cause.code, cause.at.uid) for cause in found.causes]
    return found.finalizers, causes, _awaited(found), [(one.destroys_count, one.destroys) for one in found.remedies]


class FindingWriter:
    """Reads a batch of objects, diagnoses each one, and saves the results in one transaction."""

    def __init__(self, cluster: Cluster, engine: Engine, uids: Collection[str]) -> None:
        self._cluster, self._engine = cluster, engine
        items = bulk.fetch(Item, ("uid", "body", "digest"), cluster.pk, uid=uids)
        self._bodies = {uid: body for uid, body, _ in items}
        self._sources = {uid: source for uid, _, source in items}
        ids = [finding_id(cluster.name, uid) for uid in uids]
        self._rows = {row.uid: row for row in Finding.objects.filter(pk__in=ids, state__in=OPEN)}
        self._changed: dict[str, tuple[Finding, Diagnosis | None]] = {}
        self._touched: dict[tuple[tuple[str, object], ...], list[str]] = {}
        self._key_sets: dict[int, Collection[str]] = {}
        self.recheck_at: datetime | None = None  # when an object with no finding may get one
        self.awaited: set[str] = set()  # the incidents and UIDs that the changed findings wait for, or waited for

    def diagnose(self, uid: str) -> None:
        row, body = self._rows.get(uid), self._bodies.get(uid)
        if body is None:
            if row:
                self._record_forced_removals(row, None)
                self._resolve(row)
            return
        record, context = decode_record(body), self._engine.context
        if not context.cluster.can_list(record.group_kind):
            # The record may be outdated. The kind's stamp will change when it can be listed again.
            if row:
                self._keep_previous(row, record, [str(record.group_kind)], Dependencies({str(record.group_kind)}))
            return
        cleared = (row.cleared or context.now) if row else None
        try:
            found, dependencies = self._engine.diagnose_with_dependencies(record, cleared)
            if found and context.config.alerts.data_loss:
                with context.tracing() as read:
                    found = data_loss.escalated(context, record, found, bool(row and row.state == State.STUCK))
                dependencies.absorb(read)
        except Exception:
            log.exception("%s: could not diagnose %s", self._cluster.name, record.ref)
            found = self._engine.failed(record)
            dependencies = Dependencies(requeue_at=context.now + timedelta(minutes=1))
        if row and (lost := self._newly_unreadable(row, found, dependencies)):
            self._keep_previous(row, record, lost, dependencies)
        elif found:
            self._store(row, record, found, dependencies)
        else:
            self.recheck_at = min(filter(None, (self.recheck_at, dependencies.requeue_at)), default=None)
            if row:
                self._resolve(row)

    def _newly_unreadable(self, row: Finding, found: Diagnosis | None, dependencies: Dependencies) -> list[str]:
        """Return the kinds that just became unreadable, if a cause disappeared at the same time.

        Such a cause may still exist, so the finding must keep it.
        """
        if not dependencies.unreadable:
            return []
        read = set(row.reads.split())
        # Ignore kinds that the previous diagnosis did not read. They are needed only because the cause changed.
        new = (dependencies.reads & _ON_DEMAND if ANY_KIND in read else dependencies.reads) - read
        lost = sorted(dependencies.unreadable - set(row.unseen.split()) - new)
        if not lost or row.state not in FLAGGED:
            return []
        still = {cause.incident for cause in found.causes} if found and found.state in FLAGGED else set()
        return lost if any(cause.incident not in still for cause in row.diagnosis.causes) else []

    def _keep_previous(self, row: Finding, record: ObjectRecord, lost: list[str], dependencies: Dependencies) -> None:
        notes = [note for note in row.diagnosis.unchecked if isinstance(note, str) or not note.outdated]
        warning = f"This diagnosis may be outdated: Limbo can no longer read {text.backticked(lost)}."
        kept = msgspec.structs.replace(row.diagnosis, unchecked=(Unchecked(warning, outdated=True), *notes))
        reads = {*row.reads.split(), *dependencies.reads}
        unreadable = {*row.unseen.split(), *dependencies.unreadable.difference(lost)}
        self._store(row, record, kept, Dependencies(reads, unreadable, requeue_at=dependencies.requeue_at))

    def _store(self, old: Finding | None, record: ObjectRecord, found: Diagnosis, dependencies: Dependencies) -> None:
        body, now = msgspec.json.encode(found).decode(), timezone.now()
        digest = _digest(body)
        cleared = (old.cleared or self._engine.context.now) if old else found.since
        keys_digest, keys = dependents.shared_keys(record, dependencies.reads)
        if not old or old.dependencies != keys_digest:
            self._key_sets[keys_digest] = keys
        tracking = {
            "source": self._sources[record.uid],
            "reads": " ".join(sorted(dependencies.kinds)),
            "dependencies": keys_digest,
            "unseen": " ".join(sorted(dependencies.unreadable)),
            "due": dependencies.requeue_at,
            "cleared": cleared if found.unhindered else None,
        }
        if old and old.digest == digest and old.source == tracking["source"]:
            if differing := tuple(item for item in tracking.items() if getattr(old, item[0]) != item[1]):
                self._touched.setdefault(differing, []).append(old.pk)
            return
        if old:
            self._record_forced_removals(old, record)
        if not old or _outline(old.diagnosis) != _outline(found):
            self.awaited.update(_awaited(found), _awaited(old.diagnosis) if old else ())
        row = Finding(
            id=finding_id(self._cluster.name, record.uid),
            cluster_id=self._cluster.pk,
            uid=column(record.uid),
            group=record.group_kind.group,
            kind=record.kind,
            namespace=column(record.namespace or ""),
            scope=column(record.ref.scope or ""),
            name=column(record.name, LONG),
            labels={key: column(value) for key, value in record.labels.items()},
            state=found.state,
            since=found.since,
            critical_at=found.critical_at,
            waiting_until=found.waiting_until,
            flagged=(old and old.flagged) or (now if found.state in FLAGGED else None),
            cause=found.causes[0].code if found.causes else "",
            summary=column(found.summary, 4000),
            body=body,
            digest=digest,
            changed=now,
            **{name: getattr(old, name) for name in _FORCED_FIELDS if old},
            **tracking,
        )
        if old and old.flagged and all(cause.code in TRANSIENT_CAUSES for cause in found.causes):
            # Keep the real cause for history, because the last seconds of a deletion have none.
            row.told = (
                _body_for_history(old) if not found.causes or old.told or old.cause not in TRANSIENT_CAUSES else ""
            )
        self._changed[row.pk] = (row, found)

    def _resolve(self, row: Finding) -> None:
        self.awaited |= _awaited(row.diagnosis)
        if row.told:
            row.body, row.told = _body_for_history(row), ""
            kept = msgspec.json.decode(row.body, type=Diagnosis)
            row.cause, row.summary = kept.causes[0].code, column(kept.summary, 4000)
        row.state, row.due, row.waiting_until, row.reads = State.RESOLVED, None, None, ""
        row.dependencies = None
        row.resolved = row.changed = timezone.now()
        self._changed[row.pk] = (row, None)

    @cached_property
    def _uncached_engine(self) -> Engine:
        return Engine(self._engine.context.cluster, self._engine.context.config)

    def _record_forced_removals(self, row: Finding, record: ObjectRecord | None) -> None:
        if not row.cause and row.kind != kinds.NAMESPACE.kind:
            return
        try:
            found = list(self._forced_removals(row, record))
        except Exception:
            log.exception("%s: could not tell whether %s %s was forced", self._cluster.name, row.kind, row.name)
            return
        for forced in found:
            field = "forced" if forced.certain else "possibly_forced"
            if forced.finalizer not in (names := getattr(row, field).split()):
                setattr(row, field, f" {' '.join((*names, forced.finalizer))} ")
                row.forced_why = f"{row.forced_why} {forced.why}".strip()
                row.forced_by_plan = forced.plan or row.forced_by_plan

    def _forced_removals(self, row: Finding, record: ObjectRecord | None) -> Iterator[forced_removals.Forced]:
        for name in forced_removals.removed(row.diagnosis, record):
            if plan := self._plans.get((row.uid, name)):
                yield forced_removals.by_plan(name, plan)
            elif last := record or self._deleted_records.get(row.uid):
                unchanged = messages.digest(messages.encode(last)) == row.source
                catching_up = bool(row.told) and _body_for_history(row) == row.told
                removal = forced_removals.Removal(
                    self._uncached_engine, row.diagnosis, last, name, unchanged, catching_up
                )
                yield from filter(None, [removal.judge()])

    @cached_property
    def _plans(self) -> Mapping[tuple[str, str], int]:
        answers: list[Any] = forcing_plans.send(Finding, cluster_id=self._cluster.pk, uids=list(self._rows))
        return {key: plan for _, found in answers for key, plan in found.items()}

    @cached_property
    def _deleted_records(self) -> dict[str, ObjectRecord]:
        """Return the last records of objects whose deletion Limbo saw.

        If an object was deleted while Limbo was offline, its controller may have run in the meantime.
        """
        rows = Tombstone.objects.filter(cluster=self._cluster, uid__in=self._rows, witnessed=True)
        return {uid: decode_record(body) for uid, body in rows.values_list("uid", "body")}

    @property
    def has_changes(self) -> bool:
        return bool(self._changed or self._touched)

    def write(self) -> tuple[list[str], list[int]]:
        """Save the changes in the caller's transaction. Return the ids of the changed findings and incidents."""
        dependents.store(self._cluster.pk, self._key_sets)
        for values, ids in self._touched.items():
            Finding.objects.filter(pk__in=ids).update(**dict(values))
        if not self._changed:
            return [], []
        bulk.insert(Finding, [bulk.row_of(row) for row, _ in self._changed.values()], replace=["id"])
        grouped = {pk: found for pk, (row, found) in self._changed.items() if row.flagged}
        return list(self._changed), incidents.regroup(self._cluster.pk, grouped) if grouped else []
