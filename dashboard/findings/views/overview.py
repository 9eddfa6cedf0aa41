"""The Overview page: the open incidents, worst first."""

from datetime import timedelta

from django.db.models import Case, When
from django.http import HttpRequest
from django.utils import timezone

from dashboard.accounts.models import User
from dashboard.accounts.permissions.scope import all_teams, scope_of
from dashboard.findings.models import FLAGGED
from dashboard.findings.presenters.trend import trend
from dashboard.findings.queries import cluster_status, scoped
from dashboard.findings.views.base import ROWS, Context, PageFilters, page
from limbo.diagnosis.core.model import State
from watcher.models import Coverage

RECENT_ROWS = 5
RECENT = timedelta(hours=24)


@page("findings/overview.html", PageFilters)
def overview(request: HttpRequest, user: User, filters: PageFilters) -> Context:
    incidents, now = scoped.incidents(user), timezone.now()
    priority = Case(When(state=State.LEFTOVER, then=2), When(critical_at__gt=now, then=1), default=0)
    ranked = incidents.filter(scoped.WATCHED, state__in=FLAGGED).order_by(priority, "-count", "since", "pk")
    rows = list(ranked[filters.skip : filters.skip + ROWS + 1])
    ended = incidents.filter(resolved__gte=now - RECENT, replaced=False).order_by("-resolved")[:RECENT_ROWS]
    shown = scoped.scope_incidents([*rows[:ROWS], *ended], user)
    statuses = cluster_status.cluster_statuses(user)
    coverage = Coverage.objects.filter(cluster__in=[status.cluster for status in statuses])
    deleting = scoped.findings(user).filter(scoped.WATCHED, state=State.DELETING)
    return {
        "incidents": sorted((item for item in shown if not item.row.resolved), key=lambda item: item.impact),
        "resolved": [item for item in shown if item.row.resolved and not item.superseded],
        "next": filters.skip + ROWS if len(rows) > ROWS else None,
        "counts": scoped.counts(user),
        "deleting": deleting.order_by("-since")[:RECENT_ROWS],
        "trend": trend(user),
        "cluster_statuses": statuses,
        "degraded": [status for status in statuses if not status.complete],
        "replaced": [status.cluster for status in statuses if status.recently_replaced],
        "watched_kinds": coverage.filter(state=Coverage.State.WATCHING).values("name").distinct(),
        "scope": scope_of(user),
        "has_teams": bool(all_teams()),
    }


@page("parts/status.html")
def status(request: HttpRequest, user: User) -> Context:
    """Render only the badges and the clusters' status, so that a cluster's heartbeat does not fetch a whole page."""
    return {"cluster_statuses": cluster_status.cluster_statuses(user)}
