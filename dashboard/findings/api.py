"""The API routes that read findings, incidents and clusters."""

from typing import Annotated, Literal

from django.http import HttpRequest
from ninja import Path, Query, Router
from pydantic import BaseModel, Field

from dashboard import runtime
from dashboard.accounts.models import Role
from dashboard.accounts.permissions.decorators import api_requires
from dashboard.accounts.permissions.scope import Scope, scope_of
from dashboard.common import pagination
from dashboard.common.errors import HttpError
from dashboard.findings import schemas
from dashboard.findings.models import FLAGGED, Finding
from dashboard.findings.preflight import api as preflight
from dashboard.findings.queries import cluster_status, history_pagination, scoped
from dashboard.findings.queries.filters import LARGEST_ID, FindingFilters, Text, text_filter
from dashboard.findings.queries.history import stranded
from dashboard.findings.schemas import Code
from limbo.diagnosis.core.serialize import blind_spot_json, finding_json, ref_json, timestamp
from limbo.records import Json

router = Router(tags=["Findings"])
router.add_router("", preflight.router)


class Paging(BaseModel):
    limit: int = Field(
        pagination.DEFAULT_LIMIT, ge=1, le=pagination.MAX_LIMIT, description="The number of items per page."
    )
    cursor: str = text_filter("The `next` value of the previous page.")


class IncidentFilters(BaseModel):
    state: Literal["open", "stuck", "leftover", "resolved"] = Field("open", description="`open` means not resolved.")
    cluster: Text = text_filter("The cluster's name.")
    cause: Code | None = Field(None, description="The cause that its findings share.")


def _finding(finding: Finding, scope: Scope) -> Json:
    shape = finding_json(finding.cluster.name, scoped.diagnosis(finding, scope))
    return shape | {
        "resolved": timestamp(finding.resolved),
        "replaced": finding.replaced,
        "forced": finding.forced.split(),
        "possibly_forced": finding.possibly_forced.split(),
        "forced_by_plan": finding.forced_by_plan,
        "stranded": list(map(ref_json, stranded(finding).objects)),
    }


def _incident(incident: scoped.ScopedIncident) -> Json:
    return {
        "id": incident.row.pk,
        "cluster": incident.row.cluster.name,
        "state": incident.row.state,
        "severity": "critical" if incident.critical else "warning",
        "cause": incident.cause.code,
        "confidence": incident.cause.confidence,
        "culprit": ref_json(incident.cause.culprit),
        "finalizer": incident.cause.finalizer,
        "summary": incident.summary,
        "findings": incident.count,
        "kinds": incident.kinds,
        "namespaces": incident.namespaces,
        "teams": incident.teams,
        "lead": incident.lead and incident.lead.pk,
        "next_action": incident.next_remedy and incident.next_remedy.title,
        "since": timestamp(incident.since),
        "resolved": timestamp(incident.row.resolved),
        "replaced": incident.row.replaced,
        "url": runtime.link("incident", incident.row.pk),
    }


@router.get("/findings", response=schemas.Findings, by_alias=True, summary="List findings")
def list_findings(request: HttpRequest, filters: Query[FindingFilters], at: Query[Paging]) -> Json:
    """Returns open findings by default, oldest first. Findings inside a blind spot are missing from the list."""
    user = api_requires(request, Role.VIEWER)
    scope, found = scope_of(user), filters.page(user, at.limit, at.cursor)
    items = [_finding(finding, scope) for finding in found.rows]
    return {"items": items, "blind_spots": cluster_status.blind_spots_json(user, filters.cluster), "next": found.next}


@router.get(
    "/findings/{id}", response={200: schemas.Finding, 404: schemas.Problem}, by_alias=True, summary="Get a finding"
)
def get_finding(request: HttpRequest, id: str) -> Json:
    """Returns an open or resolved finding."""
    user = api_requires(request, Role.VIEWER)
    finding = scoped.findings(user).filter(pk=id).first() if id.isalnum() else None
    if finding is None:
        raise HttpError(404, "The finding does not exist, or is outside your scope. See GET /findings.")
    return _finding(finding, scope_of(user))


@router.get("/incidents", response=schemas.Incidents, summary="List incidents")
def list_incidents(request: HttpRequest, filters: Query[IncidentFilters], at: Query[Paging]) -> Json:
    """Returns findings grouped by cause. Open incidents come oldest first, and resolved ones newest first."""
    user = api_requires(request, Role.VIEWER)
    exact = {"cluster_name": filters.cluster, "code": filters.cause}
    rows = scoped.incidents(user).alias(cluster_name=history_pagination.cluster_name())
    rows = rows.filter(**{field: str(value) for field, value in exact.items() if value})
    if filters.state == "resolved":
        found = history_pagination.page(rows, "resolved", at.limit, at.cursor)
    else:
        rows = rows.filter(state__in=FLAGGED if filters.state == "open" else [filters.state])
        rows = rows if filters.cluster else rows.filter(scoped.WATCHED)
        found = history_pagination.HistoryPage(*pagination.page(rows, ("pk",), at.limit, at.cursor))
    items = [_incident(incident) for incident in scoped.scope_incidents(found.rows, user)]
    return {"items": items, "blind_spots": cluster_status.blind_spots_json(user, filters.cluster), "next": found.next}


@router.get("/incidents/{id}", response={200: schemas.Incident, 404: schemas.Problem}, summary="Get an incident")
def get_incident(request: HttpRequest, id: Annotated[int, Path(ge=0, le=LARGEST_ID)]) -> Json:
    """Returns one incident. Alerts refer to an incident by this id."""
    user = api_requires(request, Role.VIEWER)
    for incident in scoped.scope_incidents(scoped.incidents(user).filter(pk=id), user):
        return _incident(incident)
    raise HttpError(404, "The incident does not exist, or is outside your scope. See GET /incidents.")


@router.get("/clusters", response=schemas.Clusters, summary="List clusters")
def list_clusters(request: HttpRequest, at: Query[Paging]) -> Json:
    """Returns each watched cluster, how fresh its data is, and which resources Limbo cannot read."""
    user = api_requires(request, Role.VIEWER)
    watched = cluster_status.clusters(user).filter(active=True).defer("stamps")
    rows, next_cursor = pagination.page(watched, ("name",), at.limit, at.cursor)
    items = [
        {
            "name": status.cluster.name,
            "uid": status.cluster.uid or None,
            "replaced": timestamp(status.cluster.replaced),
            "synced": status.cluster.fresh,
            "state": status.state,
            "version": status.cluster.version,
            "heard": timestamp(status.cluster.heard),
            "error": status.problem or None,
            "backlog": status.backlog if status.full_access else None,
            "blind_spots": [blind_spot_json(status.cluster.name, spot) for spot in status.blind_spots],
        }
        for status in cluster_status.statuses_of(rows, scope_of(user))
    ]
    return {"items": items, "next": next_cursor}
