"""How complete and current Limbo's data is for each cluster. A cluster with missing data is never shown as healthy."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from django.db.models import QuerySet
from django.utils import timezone
from msgspec.structs import replace

from dashboard.accounts.models import User
from dashboard.accounts.permissions.scope import Scope, scope_of
from dashboard.common import database_health
from dashboard.findings.models import Pass
from limbo.diagnosis.core.serialize import blind_spot_json
from limbo.records import BlindSpot, Json
from watcher.models import Cluster, Coverage

ALL_RESOURCES = "*"  # the `resource` of a blind spot that covers a whole cluster
WORST_FIRST = ("stale", "behind", "syncing", "blind", "fresh")
PROBLEMS = {
    "stale": "No watcher is reporting on this cluster.",
    "behind": "The cluster is watched, but no longer diagnosed. Check that the workers and beat are running.",
    "syncing": "It is still being listed and diagnosed.",
}
# The reconciler runs at least every 30 s, even if nothing changes.
BEHIND_AFTER = timedelta(minutes=2)
REPLACEMENT_SHOWN_FOR = timedelta(days=1)  # on the Overview
# The API server's errors can name Services in any namespace, so users with a limited scope see these instead.
GENERIC_REASONS: dict[str, str] = {
    Coverage.State.FORBIDDEN: "Limbo has no RBAC permission to list this resource.",
    Coverage.State.FAILING: "Requests to list this resource fail.",
    Coverage.State.EXCLUDED: "The configuration excludes this resource.",
    Coverage.State.UNSERVED: "The API server no longer serves this resource.",
}


@dataclass
class ClusterStatus:
    cluster: Cluster
    full_access: bool  # the viewer's scope covers the whole cluster
    diagnosed: datetime | None = None
    diagnosing: bool = False
    backlog: int = 0  # Terminating objects that wait for a diagnosis
    spots: list[BlindSpot] = field(default_factory=list)

    @property
    def unreadable(self) -> list[BlindSpot]:
        return [spot for spot in self.spots if not spot.excluded]

    @property
    def excluded(self) -> list[BlindSpot]:
        return [spot for spot in self.spots if spot.excluded]

    @property
    def state(self) -> str:
        cluster = self.cluster
        if not cluster.active or cluster.error or database_health.fault or (cluster.stale and cluster.heard):
            return "stale"
        if not cluster.fresh or self.diagnosed is None:
            return "syncing"
        if timezone.now() - self.diagnosed > BEHIND_AFTER:
            return "syncing" if self.diagnosing else "behind"
        return "blind" if self.unreadable else "fresh"

    @property
    def display_state(self) -> str:
        return "backlog" if self.backlog and self.state == "fresh" else self.state

    @property
    def problem(self) -> str:
        """Return why the cluster's data is not current, or "" if it is."""
        if not self.cluster.active:
            return "The cluster was removed from the configuration, so Limbo no longer watches it."
        if database_health.fault:
            return "Limbo cannot write to its database."
        if self.cluster.error:
            return self.cluster.error if self.full_access else "The API server does not respond."
        return PROBLEMS.get(self.state, "")

    @property
    def backlog_notice(self) -> str:
        """Return a sentence if the cluster's data is current, but not all of it is diagnosed yet."""
        if not self.backlog or self.problem:
            return ""
        return f"{f'{self.backlog:,}' if self.full_access else 'Many'} deletions are waiting for a diagnosis."

    @property
    def complete(self) -> bool:
        """True if every stuck object in the cluster has a finding."""
        return self.display_state == "fresh"

    @property
    def recently_replaced(self) -> bool:
        return self.cluster.replaced_since(timezone.now() - REPLACEMENT_SHOWN_FOR)

    @property
    def blind_spots(self) -> list[BlindSpot]:
        reason = f"The cluster is {self.state}. {self.problem}" if self.problem else self.backlog_notice
        return [BlindSpot("", "", ALL_RESOURCES, reason), *self.spots] if reason else self.spots

    def reason(self, coverage: Coverage) -> str:
        return coverage.reason if self.full_access else GENERIC_REASONS.get(coverage.state, "")


def clusters(user: User) -> QuerySet[Cluster]:
    """Return the clusters in the user's scope. Removed clusters are included, because their history is kept."""
    scope = scope_of(user)
    if scope.everything:
        return Cluster.objects.all()
    names = Cluster.objects.values_list("name", flat=True)
    return Cluster.objects.filter(name__in=[name for name in names if scope.sees_cluster(name)])


def statuses_of(rows: Iterable[Cluster], scope: Scope) -> list[ClusterStatus]:
    found = {row.pk: ClusterStatus(row, scope.allows(row.name, None)) for row in rows}
    for state in Pass.objects.filter(cluster__in=found).only("finished", "lease_expires", "backlog"):
        status = found[state.pk]
        status.diagnosed, status.backlog = state.finished, state.backlog
        status.diagnosing = state.lease_expires is not None and state.lease_expires > timezone.now()
    for gap in Coverage.objects.filter(cluster__in=found, state__in=Coverage.BLIND).defer("served_as").order_by("name"):
        status = found[gap.cluster_id]
        status.spots.append(replace(gap.blind_spot, reason=status.reason(gap)))
    return list(found.values())


def blind_spots_json(user: User, name: str) -> list[Json]:
    """Return the blind spots of the named cluster, or of all clusters if `name` is empty.

    If no cluster matches, that is a blind spot too. A mistyped name or a token with no team must not look healthy.
    """
    if not (statuses := cluster_statuses(user, name)):
        return [blind_spot_json(name, BlindSpot("", "", ALL_RESOURCES, "No watched cluster in your scope matches."))]
    return [blind_spot_json(status.cluster.name, spot) for status in statuses for spot in status.blind_spots]


def cluster_statuses(user: User, name: str = "") -> list[ClusterStatus]:
    """Return the status of each watched cluster, worst first. `name` limits the result to that cluster."""
    watched = clusters(user).filter(active=True).defer("stamps").order_by("name")
    rows = [row for row in watched if name in ("", row.name)]
    return sorted(statuses_of(rows, scope_of(user)), key=_worst_first)


def _worst_first(status: ClusterStatus) -> tuple[int, bool]:
    return WORST_FIRST.index(status.state), not status.backlog
