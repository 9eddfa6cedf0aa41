"""The Risks page and the "What if I delete this?" page."""

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode

from django.core import signing
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_http_methods
from pydantic import ValidationError

from dashboard.accounts.models import Role, User
from dashboard.accounts.permissions.decorators import requires, user_of
from dashboard.accounts.permissions.scope import scope_of
from dashboard.common.errors import HttpError
from dashboard.findings.preflight.question import MAX_BYTES, Question, Upload, in_field_terms, names_only
from dashboard.findings.preflight.risks import late_finalizers, risks_in
from dashboard.findings.preflight.what_if import WhatIfResult, predict
from dashboard.findings.queries import cluster_status
from dashboard.findings.redaction import is_hidden
from dashboard.findings.views.base import ROWS, Context, PageFilters, field_errors, page
from limbo.diagnosis.core.installers import TargetError
from limbo.diagnosis.core.kubectl import target
from limbo.diagnosis.core.model import Cause, Diagnosis
from limbo.diagnosis.core.serialize import stable_id
from limbo.preflight.risks import DeletionRisk
from limbo.preflight.targets.parse import Cascade
from limbo.preflight.warnings import Topic, tally
from limbo.records import ObjectRef

_TONES = {"blocked": "bad", "unknown": "warn", "clean": "good"}
_LINKED_FIELDS = ("cluster", "target", "namespace", "cascade", "objects")
# Proxies commonly refuse a request line of 8 KiB, and the URL is also sent as the Referer.
MAX_URL = 4000


@dataclass(frozen=True)
class RiskRow:
    cluster: str
    risk: DeletionRisk

    @property
    def id(self) -> str:
        return stable_id(self.cluster, self.risk.cause.incident)

    @property
    def what_if(self) -> str:
        """Return the URL of a preflight that demonstrates this risk."""
        if not self.risk.objects:
            return ""
        first = self.risk.objects[0]
        asked = {"target": target(first), "namespace": first.namespace or ""}
        query = {"cluster": self.cluster} | ({"target": f"ns/{first.scope}"} if self.risk.latent else asked)
        return f"{reverse('what-if')}?{urlencode(query)}"


@page("preflight/risks.html", PageFilters)
def risks(request: HttpRequest, user: User, filters: PageFilters) -> Context:
    statuses, scope = cluster_status.cluster_statuses(user), scope_of(user)
    chosen = [status for status in statuses if filters.cluster in ("", status.cluster.name)]
    found = {status.cluster.name: risks_in(status.cluster, scope) for status in chosen}
    rows = [RiskRow(name, risk) for name, one in found.items() for risk in one.risks]
    return {
        "cluster_statuses": statuses,
        "chosen": chosen,
        "degraded": not chosen or any(status.state != "fresh" for status in chosen),
        "unchecked": sorted({note for one in found.values() for note in one.unchecked}),
        "broken": [row for row in rows if not row.risk.latent],
        "latent": [row for row in rows if row.risk.latent],
        "late_finalizers": [late for status in chosen for late in late_finalizers(status.cluster, scope)],
    }


@dataclass
class ForecastProblem:
    """The predicted findings that share a cause."""

    cause: Cause
    label: str
    objects: list[ObjectRef] = field(default_factory=list)

    @property
    def shown(self) -> list[ObjectRef]:
        return [ref for ref in self.objects if not is_hidden(ref)][:ROWS]


def _group_by_cause(findings: list[Diagnosis], labels: list[str]) -> list[ForecastProblem]:
    found: dict[str, ForecastProblem] = {}
    for finding, label in zip(findings, labels, strict=True):
        for cause in {cause.incident: cause for cause in reversed(finding.causes)}.values():
            found.setdefault(cause.incident, ForecastProblem(cause, label)).objects.append(finding.object)
    return list(found.values())


def _forecast_context(result: WhatIfResult) -> dict[str, object]:
    forecast = result.forecast
    return {
        "result": result,
        "forecast": forecast,
        "steps": list(zip(forecast.order, result.losses, strict=True)),
        "tone": _TONES[forecast.verdict],
        "predicted": _group_by_cause(forecast.findings, result.labels)[:ROWS],
        "obstacles": _group_by_cause(forecast.obstacles, [""] * len(forecast.obstacles))[:ROWS],
        "losses": [warning for warning in forecast.warnings if warning.topic is Topic.DATA_LOSS],
        "notes": [warning for warning in forecast.warnings if warning.topic is not Topic.DATA_LOSS],
        "blind_spots": [spot for spot in forecast.blind_spots if not spot.excluded],
        "needs_limbo": any(re.search(r"^limbo ", step.command, re.M) for step in forecast.order),
        "tally": tally(forecast.deletes, 6),
    }


def _signer() -> signing.Signer:
    """Return the signer of `objects`. It is compressed, so an unsigned one could expand to any size."""
    return signing.Signer(salt="what-if objects")


def _read_form(request: HttpRequest, given: dict[str, Any]) -> tuple[Question, Upload | None]:
    """Return the question and its objects. In `given`, `objects` replaces the manifests, and fields replace flags."""
    file = request.FILES.get("file")
    if file or given.get("manifests", "").strip():
        upload = (file.name or "the file", file.read(MAX_BYTES + 1)) if file else None
        given["objects"] = _signer().sign_object(names_only(given.get("manifests", ""), upload), compress=True)
    given.pop("manifests", None)
    objects = None
    if given.get("objects"):
        given["source"], names = _signer().unsign_object(given["objects"])
        objects = given["source"], names.encode()
    question = Question.model_validate(given).without_command()
    given |= question.model_dump(mode="json")
    return question, objects


@requires(Role.VIEWER)
@require_http_methods(["GET", "HEAD", "POST"])
def what_if(request: HttpRequest) -> HttpResponse:
    """Show the form and the forecast. A POST changes nothing, and the form's POST redirects to the answer's URL."""
    user = user_of(request)
    given: dict[str, Any] = (request.POST if request.method == "POST" else request.GET).dict()
    context: dict[str, object] = {
        "given": given,
        "cluster_statuses": cluster_status.cluster_statuses(user),
        "cascades": list(Cascade),
        "largest": MAX_BYTES,
    }
    status = 200
    if request.method == "POST" or given.keys() & _LINKED_FIELDS:
        try:
            question, objects = _read_form(request, given)
            url = reverse("what-if", query={name: given[name] for name in _LINKED_FIELDS if given.get(name)})
            if "link" in request.POST and len(url) <= MAX_URL:
                return redirect(url)
            context |= _forecast_context(predict(user, question, objects)) | {"unlinked": len(url) > MAX_URL}
        except ValidationError as error:
            status, context["problem"] = 422, " ".join(field_errors(error).values())
        except TargetError as error:
            status, context["problem"] = 422, in_field_terms(error)
        except (signing.BadSignature, UnicodeError):
            status, context["problem"] = 422, "This link is incomplete or out of date. Give the manifests again."
        except HttpError as error:
            status, context["problem"] = error.status_code, error.message
    return render(request, "preflight/what_if.html", context, status=status)
