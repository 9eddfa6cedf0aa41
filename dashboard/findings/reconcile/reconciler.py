"""Brings one cluster's findings up to date.

Work is done in short time slices, with a check for changes between them. In order of priority, it is: new, changed and
finished deletions; findings whose deadline has passed; findings whose dependencies have changed; findings whose
remedies also affect a deletion that has changed; and the search for leftovers.
Progress is saved only after the work is done, so nothing is lost if the process is killed.
"""

import time
from collections import deque
from collections.abc import Iterable
from datetime import datetime, timedelta
from itertools import islice

from django.db import transaction
from django.db.models import F
from django.utils import timezone

from dashboard.findings.models import Finding, FindingQuerySet, Pass
from dashboard.findings.reconcile import dependents, engines, lease
from dashboard.findings.reconcile.changes import Changes
from dashboard.findings.reconcile.outdated import Outdated
from dashboard.findings.reconcile.stored_cluster import StoredCluster
from dashboard.findings.reconcile.writer import FindingWriter
from dashboard.findings.signals import findings_changed
from limbo.diagnosis.core.context import MAX_POLL
from limbo.diagnosis.core.dependencies import OTHER_DELETIONS
from limbo.diagnosis.core.model import State
from watcher.models import Cluster, Item
from watcher.store import bulk

BATCH = 250
SLICE, LONG_SLICE = 0.02, 0.25  # seconds of work between two checks for new deletions
# Every finding is diagnosed again this often. With thousands, that is spaced out to use 2% of the time.
SWEEP, SLOWEST_SWEEP = MAX_POLL, timedelta(minutes=30)
HEARTBEAT = timedelta(seconds=30)  # run at least this often, so that pages can detect dead workers
STORM_PAUSE, STORM_LIMIT = timedelta(seconds=3), timedelta(minutes=1)
BACKLOG_FROM = BATCH  # fewer waiting objects than this are diagnosed too soon to be worth reporting


def diagnose_all_again() -> None:
    """Make a sweep of every cluster due. The new fence stops a running reconcile from postponing it."""
    Pass.objects.update(fence=F("fence") + 1, lease_expires=None, sweep_at=timezone.now())


def needed(row: Cluster, state: Pass | None) -> bool:
    """Return True if the cluster has work for the reconciler. This is cheap, and writes nothing.

    A cluster that is not fresh is skipped, so it keeps its last findings.
    """
    now = timezone.now()
    if not row.fresh or state is None:
        return row.fresh
    if state.lease_expires and state.lease_expires > now:
        return False
    outdated = Outdated.decode(state.dirty)
    return (
        state.stamps != row.stamps
        or not state.finished
        or now >= min(state.sweep_at, state.finished + HEARTBEAT)
        or _search_is_due(state, now)
        or (outdated.has_findings and now >= state.rest_until)
        or (bool(outdated.awaited) and now >= (state.awaited_rest_until or now))
        or (state.due is not None and state.due <= now + timedelta(seconds=row.clock_offset))
    )


def _search_is_due(state: Pass, now: datetime) -> bool:
    return state.search_at is not None and now >= max(state.search_at, state.search_rest_until)


def run(cluster_id: int) -> bool:
    """Reconcile the cluster. Return False if another worker holds the lease, or takes it during the run."""
    if not (state := lease.take(cluster_id)):
        return False
    try:
        with lease.renewing(state):
            if not state.finished:
                bulk.update_statistics(Item, cluster_id)
            Reconciler(state).run()
    except lease.LeaseLost:
        return False
    except BaseException:
        Pass.objects.filter(cluster_id=cluster_id, fence=state.fence).update(lease_expires=None)
        raise
    return True


class _NotFresh(Exception):
    """The cluster became stale during the run."""


def _rest(seconds: float) -> datetime:
    return timezone.now() + timedelta(seconds=seconds)


class Reconciler:
    def __init__(self, state: Pass) -> None:
        self.state, self.stamps, now = state, state.stamps, timezone.now()
        self.sweeping = now >= state.sweep_at
        cached = engines.idle.pop(state.cluster_id, None)
        self.cached = None if self.sweeping else cached
        self.urgent = deque[str]()
        self.diagnosed = set[str]()
        self.outdated = Outdated.decode(state.dirty)
        if self.cached and self.cached.fence != state.fence - 1:
            # Another process has run since, and may have summarised the deletions again. This one would not know.
            self.cached.forget([OTHER_DELETIONS])
        self.recheck_at: datetime | None = None
        self.outdated_effects = False  # in this run
        # After an outage, `finished` must wait until every finding is current. Alerts rely on that.
        self.reports_progress = state.finished is not None and now - state.finished < 4 * HEARTBEAT
        self.saved, self.cpu_at_start = time.monotonic(), time.thread_time()

    def run(self) -> None:
        state = self.state
        try:
            self._catch_up(everything=self.sweeping)
            self._drain()
            if self.sweeping:
                self._sweep()
            if timezone.now() >= state.rest_until:
                self._rediagnose()
            if self.outdated.awaited and self._effects_are_due():
                self._refresh_effects()
            if self.sweeping or _search_is_due(state, timezone.now()):
                self._search()
        except _NotFresh:
            state.sweep_at = timezone.now()  # a sweep finds all that is left to do
        state.stamps = self.stamps
        state.dirty, state.backlog = self.outdated.encode(), 0
        state.due = self._scheduled().values_list("due", flat=True).first()
        if self.recheck_at:
            local_time = self.recheck_at - timedelta(seconds=self.row.clock_offset)
            state.search_at = min(local_time, state.search_at or local_time)
            state.search_rest_until = min(local_time, state.search_rest_until)
        lease.save(state, lease_expires=None, finished=timezone.now(), **{n: getattr(state, n) for n in Pass.PROGRESS})
        if self.cached:
            self.cached.fence = state.fence
            engines.idle[state.cluster_id] = self.cached

    def _catch_up(self, everything: bool = False) -> None:
        """Read what has changed, and queue the work that it causes."""
        self.row = row = Cluster.objects.get(pk=self.state.cluster_id)
        if not row.fresh:
            raise _NotFresh
        self.stored, changes = StoredCluster(row, budgeted=True), Changes(row, self.stamps)
        if self.cached is None or not self.cached.fits(row):
            self.cached = engines.CachedEngine(row, self.stored)
        else:
            # Another process may have run since this one did.
            unseen = changes if self.cached.stamps == self.stamps else Changes(row, self.cached.stamps)
            self.cached.advance(row, self.stored, unseen)
        self.engine, self.stamps = self.cached, row.stamps
        distinct, alike = changes.undiagnosed(everything)
        if distinct:
            # A backlog must hide nothing new. More of the same go last, because the last list has only the older ones.
            self.urgent = deque(dict.fromkeys((*distinct, *self.urgent, *alike)))
        self.outdated.add(row.pk, changes)
        if changes.may_leave_leftovers:
            self.state.search_at = timezone.now()

    def _drain(self, uids: Iterable[str] = (), background: bool = False) -> float:
        """Diagnose these objects, after all that have a higher priority. Return the seconds spent.

        Nothing that `background` objects depend on has changed, so they also wait for outdated findings.
        """
        queue, due, spent, check_seconds = deque(uids), deque[str](), 0.0, 0.0
        while True:
            due = due or (deque() if self.urgent else self._next_due())
            # Checks and commits cost more when many objects are Terminating, so a long queue gets longer slices.
            waiting = len(self.urgent) + len(due) + len(queue)
            seconds = min(LONG_SLICE, max(SLICE, 4 * check_seconds, LONG_SLICE * waiting / (2 * BATCH)))
            start = time.monotonic()
            while (first := self.urgent or due or queue) and time.monotonic() < start + seconds:
                self._diagnose(first, seconds, note_awaited=not (background and first is queue))
            spent += (paused := time.monotonic()) - start
            if not (self.urgent or due or queue):
                return spent
            self._catch_up()
            check_seconds = time.monotonic() - paused
            if background and self.outdated.has_findings and timezone.now() >= self.state.rest_until:
                self._rediagnose()

    def _scheduled(self) -> FindingQuerySet:
        return Finding.objects.filter(cluster_id=self.state.cluster_id, due__isnull=False).order_by("due")

    def _next_due(self) -> deque[str]:
        """Return the UIDs whose deadline has passed.

        Deletions that are about to become stuck come first. Rechecking one that is already stuck is less urgent, and
        can take seconds.
        """
        rows = list(self._scheduled().filter(due__lte=self.stored.now).values_list("uid", "state"))
        return deque([uid for uid, state in rows if state == State.DELETING] or [uid for uid, _ in rows])

    def _diagnose(self, queue: deque[str], seconds: float, note_awaited: bool) -> None:
        batch = list(islice(queue, BATCH if seconds > SLICE else BATCH // 5))
        self.stored.expect(batch)
        writer, end = FindingWriter(self.row, self.engine.engine, batch), time.monotonic() + seconds
        for uid in batch:
            writer.diagnose(uid)
            self.diagnosed.add(queue.popleft())
            self.outdated.uids.discard(uid)
            if time.monotonic() > end:
                break
        self.recheck_at = min(filter(None, (self.recheck_at, writer.recheck_at)), default=None)
        if note_awaited and writer.awaited:
            self.outdated.awaited |= writer.awaited
            self.outdated_effects = True
        if not writer.has_changes and time.monotonic() - self.saved < HEARTBEAT.total_seconds() / 3:
            return
        if self.state.backlog or len(self.urgent) >= BACKLOG_FROM:
            self.state.backlog = len(self.urgent)
        with transaction.atomic():
            finished = timezone.now() if self.reports_progress else self.state.finished
            lease.save(self.state, backlog=self.state.backlog, finished=finished, due=self.stored.now)
            findings, incidents = writer.write()
        self.saved = time.monotonic()
        if findings:
            findings_changed.send_robust(Finding, cluster_id=self.row.pk, findings=findings, incidents=incidents)

    def _sweep(self) -> None:
        """Diagnose every finding again, because no watch reports logs, Leases or a change of mind in a webhook."""
        rows = Finding.objects.open().filter(cluster=self.row).order_by("since")
        self._drain([uid for uid in rows.values_list("uid", flat=True) if uid not in self.diagnosed], background=True)
        dependents.prune(self.row.pk)
        spent = timedelta(seconds=time.thread_time() - self.cpu_at_start)
        self.state.sweep_at = timezone.now() + min(SLOWEST_SWEEP, max(SWEEP, 50 * spent))

    def _rediagnose(self) -> None:
        """Diagnose the findings whose dependencies have changed."""
        if self.outdated.again:
            self.engine.forget(self.outdated.again)
        if found := self.outdated.take_findings(self.row.pk):
            # Pause to use about 25% of the time, but for 2 s at most, so that findings stay current.
            self.state.rest_until = _rest(min(2.0, max(3 * self._drain(found), 1.0)))

    def _effects_are_due(self) -> bool:
        """In a storm, wait for a pause. Otherwise each new deletion would rewrite a count in all the others."""
        state, now = self.state, timezone.now()
        if self.outdated_effects and self.stored.has_more_deletions_than(engines.MANY):
            since = self.engine.effects_postponed = self.engine.effects_postponed or now
            state.awaited_rest_until = max(state.awaited_rest_until or now, min(now + STORM_PAUSE, since + STORM_LIMIT))
        return state.awaited_rest_until is None or now >= state.awaited_rest_until

    def _refresh_effects(self) -> None:
        """Diagnose the findings whose remedies would also finish a deletion that has changed."""
        self.engine.effects_postponed = None
        self.engine.forget([OTHER_DELETIONS])
        spent = self._drain(self.outdated.take_awaiting(self.row), background=True)
        # A plan is diagnosed again before it is applied, so this can wait. It uses about 10% of the time.
        self.state.awaited_rest_until = _rest(min(60.0, max(10 * spent, 1.0)))

    def _search(self) -> None:
        start, self.state.search_at = time.monotonic(), None
        suspects = [record.uid for record in self.stored.possible_leftovers()]
        searching = time.monotonic() - start
        spent = self._drain(suspects)
        # Leftovers are not urgent, so the search uses about 2% of the time.
        self.state.search_rest_until = _rest(min(30, max(1, 50 * (searching + spent))))
