"""The sweep: it opens alerts for each cluster, and re-evaluates the open alerts whose inputs have changed."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable

from django.db import InterfaceError, OperationalError
from django.utils import timezone

from dashboard import runtime
from dashboard.alerts.delivery import flood_summary
from dashboard.alerts.evaluation import coverage, lifecycle
from dashboard.alerts.evaluation.lease import Lease, LeaseLostError
from dashboard.alerts.evaluation.survey import Survey
from dashboard.alerts.models import Alert, row_without_id
from dashboard.findings.models import Incident
from limbo.diagnosis.core.model import State
from limbo.diagnosis.core.serialize import stable_id
from watcher.models import Cluster
from watcher.store import bulk

log = logging.getLogger(__name__)

# Evaluating an alert reads every member, so a large incident that keeps changing is evaluated once per period.
LARGE, PERIOD = 1000, 10  # members, and seconds
# Seconds between two batches. SQLite's other writers poll for its lock, and would otherwise never find it free.
PAUSE = 0.05
SLOW = 30  # seconds after which a sweep is logged


class Sweeper:
    """Remembers which clusters it has brought up to date, so that it reads no incident while nothing changes."""

    def __init__(self, queued: Callable[[], None] = lambda: None) -> None:
        self._queued = queued  # called whenever the outbox may have new messages
        self._settled: dict[int, object] = {}
        self._lease = Lease()
        self._evaluated = 0

    def sweep(self) -> None:
        """Evaluate the alerts that need it, unless another sweep is running."""
        survey, config = Survey(timezone.now()), runtime.config()
        current = {cluster.id: coverage.is_current(cluster, cluster.diagnosed) for cluster in survey.clusters}
        changed = {}
        for cluster in survey.clusters:
            state = (cluster.active, cluster.replaced, current[cluster.id], config, survey.totals[cluster.id])
            if not (survey.totals[cluster.id] or (cluster.active and not current[cluster.id])):
                self._settled.pop(cluster.id, None)
            elif state != self._settled.get(cluster.id):
                changed[cluster] = state
        if not (changed or survey.due or survey.floods_due) or not self._lease.acquire():
            return
        began, self._evaluated = time.monotonic(), 0
        try:
            for cluster in survey.clusters:
                if cluster in changed:
                    self._settled.pop(cluster.id, None)
                    if self._review(cluster, current[cluster.id]):
                        self._settled[cluster.id] = changed[cluster]
                elif cluster.id in survey.due:
                    due = Alert.objects.filter(cluster=cluster, ended=None, due__lte=timezone.now())
                    self._advance(cluster.id, dict(due.values_list("id", "stamp")), current[cluster.id])
            for flood in flood_summary.due():
                with self._lease.transaction():
                    flood_summary.advance(flood)
                self._queued()
        except LeaseLostError:
            log.warning("An alert sweep stalled, and another worker has taken over.")
        finally:
            self._lease.release()
        if (seconds := time.monotonic() - began) > SLOW:
            log.warning("Evaluating %d alerts took %d s, which delays notifications.", self._evaluated, seconds)

    def _review(self, cluster: Cluster, up_to_date: bool) -> bool:
        """Compare each alert with its inputs. Return False if that must be repeated even though no input changes."""
        fingerprints, complete = _fingerprints(cluster, up_to_date)
        open_alerts = Alert.objects.filter(cluster=cluster, ended=None).values_list("id", "key", "stamp", "due")
        if new := fingerprints.keys() - {key for _, key, _, _ in open_alerts}:
            with self._lease.transaction():
                _open(cluster, new)
            open_alerts = open_alerts.all()
        config, now = runtime.config(), timezone.now()
        # A Receiver's repr is only its name.
        limits = [(receiver.flood_limit, receiver.flood_window) for receiver in config.alerts.receivers]
        inputs = stable_id(repr((cluster.active, cluster.replaced, up_to_date, config.alerts, limits, config.teams)))
        stamps = {
            alert_id: stamp
            for alert_id, key, last_stamp, due in open_alerts
            if (stamp := stable_id(inputs, fingerprints.get(key, "absent"))) != last_stamp or due <= now
        }
        return self._advance(cluster.id, stamps, up_to_date) and complete

    def _advance(self, cluster_id: int, stamps: dict[int, str], up_to_date: bool) -> bool:
        """Evaluate the alerts in batches, and give them these stamps. Return False if any of them failed."""
        ids, succeeded = sorted(stamps), True
        for start in range(0, len(ids), lifecycle.BATCH):
            time.sleep(PAUSE if start else 0)
            batch = {pk: stamps[pk] for pk in ids[start : start + lifecycle.BATCH]}
            succeeded &= self._try(cluster_id, batch, up_to_date)
            self._queued()
        self._evaluated += len(ids)
        return succeeded

    def _try(self, cluster_id: int, stamps: dict[int, str], up_to_date: bool) -> bool:
        try:
            with self._lease.transaction():
                return lifecycle.advance(cluster_id, stamps, up_to_date)
        except (LeaseLostError, OperationalError, InterfaceError):
            raise
        except Exception:
            if len(stamps) == 1:
                log.exception("Could not evaluate alert %d. The next sweep will retry.", *stamps)
                return False
            # One alert that always fails must not block the rest of its batch.
            results = [self._try(cluster_id, {pk: stamp}, up_to_date) for pk, stamp in stamps.items()]
            return all(results)


def _fingerprints(cluster: Cluster, up_to_date: bool) -> tuple[dict[str, str], bool]:
    """Return each key that needs an alert, with a string that changes whenever its details do.

    The second value is False if a change to a large incident is left for the next period.
    """
    if not cluster.active:
        return {}, True
    incidents = Incident.objects.filter(cluster=cluster, state=State.STUCK)
    rows = incidents.values_list("key", "id", "count", "changed", "critical_at")
    period = timezone.now().timestamp() // PERIOD * PERIOD
    fingerprints = {
        key: f"{pk} {critical_at} {min(changed.timestamp(), period) if count > LARGE else (count, changed.timestamp())}"
        for key, pk, count, changed, critical_at in rows
    }
    if not up_to_date:
        fingerprints[Alert.Type.STALE] = ""
    if names := list(coverage.blind_spots().filter(cluster=cluster).order_by("name").values_list("name", flat=True)):
        fingerprints[Alert.Type.BLIND] = " ".join(names)
    return fingerprints, not any(count > LARGE and changed.timestamp() > period for _, _, count, changed, _ in rows)


def _open(cluster: Cluster, keys: set[str]) -> None:
    now, types = timezone.now(), Alert.Type.values
    alerts = [
        Alert(cluster_id=cluster.id, key=key, type=key if key in types else Alert.Type.INCIDENT, opened=now, due=now)
        for key in sorted(keys)
    ]
    bulk.insert(Alert, [row_without_id(alert) for alert in alerts])
