"""The API routes for an incident's report, finished deletions and the finalizers in use."""

from typing import Annotated

from django.core import signing
from django.http import HttpRequest
from ninja import Path, Query, Router
from pydantic import BaseModel

from dashboard import runtime
from dashboard.accounts.models import Role
from dashboard.accounts.permissions.decorators import api_requires
from dashboard.accounts.permissions.scope import scope_of
from dashboard.common.errors import HttpError
from dashboard.common.pagination import BadPage
from dashboard.findings.api import Paging
from dashboard.findings.queries import cluster_status
from dashboard.findings.queries.filters import LARGEST_ID, Text, text_filter
from dashboard.findings.queries.finalizers import UNKNOWN, FinalizerUsage, finalizers_in_use, find_controllers
from dashboard.findings.queries.history import Deletion, HistoryFilters, with_findings
from dashboard.findings.queries.hold_times import HoldTimes, UsualHoldTime
from dashboard.findings.schemas import Problem
from dashboard.reports import incident, schemas
from dashboard.reports.facts import facts_of
from limbo.diagnosis.core.serialize import ref_json, timestamp
from limbo.records import Json

router = Router(tags=["Reports and history"])


class FinalizerFilters(BaseModel):
    q: Text = text_filter("Words from the finalizer, its kinds or its product.")
    cluster: Text = text_filter("The cluster's name.")


@router.get("/incidents/{id}/report", response={200: schemas.Report, 404: Problem}, summary="Get an incident's report")
def get_report(request: HttpRequest, id: Annotated[int, Path(ge=0, le=LARGEST_ID)], redact: bool = False) -> Json:
    """Returns the report as Markdown. `redact` replaces names, hosts and addresses, for a public bug report."""
    if not (facts := facts_of(id, api_requires(request, Role.VIEWER))):
        raise HttpError(404, "The incident does not exist, or is outside your scope. See GET /incidents.")
    return {"incident": id, "redacted": redact, "markdown": incident.report(facts, redact)}


def _deletion(deletion: Deletion) -> Json:
    row = deletion.row
    return {
        "id": row.pk,
        "cluster": row.cluster.name,
        "object": ref_json(row.record.ref),
        "requested": timestamp(row.requested),
        "deleted": timestamp(row.at),
        "seconds": deletion.seconds,
        "witnessed": row.witnessed,
        "finalizers": row.held.split(),
        "flagged": deletion.flagged_as.replace(" ", "") or None,
        "forced": deletion.forced.split(),
        "possibly_forced": deletion.possibly_forced.split(),
        "finding": deletion.finding or None,
        "url": runtime.link("deletion", row.pk),
    }


@router.get("/history", response=schemas.Deletions, summary="List finished deletions")
def list_history(request: HttpRequest, filters: Query[HistoryFilters], at: Query[Paging]) -> Json:
    """Returns finished deletions, newest first. `show` is `held` by default, and `all` with `q`, `kind` or `name`."""
    user = api_requires(request, Role.VIEWER)
    found = filters.page(user, at.limit, at.cursor)
    items = list(map(_deletion, with_findings(found.rows)))
    return {"items": items, "blind_spots": cluster_status.blind_spots_json(user, filters.cluster), "next": found.next}


def _finalizer(use: FinalizerUsage, usual: UsualHoldTime | None) -> Json:
    controller = use.controller or UNKNOWN
    return {
        "id": use.id,
        "cluster": use.cluster.name,
        "finalizer": use.finalizer,
        "group": use.group,
        "owner": (use.entry and use.entry.owner) or None,
        "guards": (use.entry and use.entry.guards) or None,
        "kinds": use.kinds,
        "terminating": use.terminating,
        "controller": {
            "workload": ref_json(controller.workload),
            "status": controller.status,
            "confidence": controller.confidence,
        },
        "wait": usual and {"median_seconds": usual.median, "p95_seconds": usual.p95, "removals": usual.releases},
    }


def _position(use: FinalizerUsage) -> list[str]:
    return [use.finalizer, use.cluster.name, use.group or ""]


@router.get("/finalizers", response=schemas.Finalizers, summary="List the finalizers in use")
def list_finalizers(request: HttpRequest, filters: Query[FinalizerFilters], at: Query[Paging]) -> Json:
    """Returns each finalizer that is set on an object, by name, with its controller and how long it usually takes."""
    user, signer = api_requires(request, Role.VIEWER), signing.Signer(salt="finalizers")
    try:
        after = signer.unsign_object(at.cursor) if at.cursor else []
    except (signing.BadSignature, UnicodeError):
        raise BadPage("`cursor` is not valid for this list. Start again without it.") from None
    clusters = [status.cluster for status in cluster_status.cluster_statuses(user, filters.cluster)]
    rest = [use for use in finalizers_in_use(clusters, user) if use.matches(filters.q) and _position(use) > after]
    uses, scope = sorted(rest, key=_position)[: at.limit], scope_of(user)
    find_controllers(uses, scope)
    times = HoldTimes([(use.cluster, use.finalizer) for use in uses], scope)
    return {
        "items": [_finalizer(use, times.of(use.cluster, use.finalizer, use.group)) for use in uses],
        "blind_spots": cluster_status.blind_spots_json(user, filters.cluster),
        "next": signer.sign_object(_position(uses[-1])) if len(rest) > at.limit else None,
    }
