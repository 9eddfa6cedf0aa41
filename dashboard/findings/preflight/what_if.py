"""Runs a preflight on the stored inventory, and limits the result to the user's scope."""

import dataclasses
from dataclasses import dataclass
from functools import partial

from dashboard import runtime
from dashboard.accounts.models import User
from dashboard.accounts.permissions.scope import Scope, scope_of
from dashboard.common.errors import HttpError
from dashboard.findings.preflight.cluster import blind_spots, cached_cluster
from dashboard.findings.preflight.question import Question, Upload, in_field_terms
from dashboard.findings.presenters.losses import LossList
from dashboard.findings.queries import cluster_status
from dashboard.findings.redaction import Redactor, redact
from limbo.diagnosis.core.installers import TargetError
from limbo.diagnosis.core.model import Unchecked
from limbo.preflight.forecast import Forecast, make_forecast
from limbo.preflight.targets.parse import Cascade, Target
from limbo.preflight.teardown_script import TeardownStep
from limbo.preflight.text import problem_label, verdict
from limbo.preflight.warnings import PreflightWarning, Topic


@dataclass(frozen=True)
class WhatIfResult:
    forecast: Forecast
    headline: str
    labels: list[str]  # what would happen to each finding's object
    order_is_hidden: bool
    losses: list[LossList]  # what each step of the order destroys


def predict(user: User, question: Question, upload: Upload | None = None) -> WhatIfResult:
    """Return the forecast for a deletion. Raise HttpError if the target or the cluster is not usable."""
    try:
        question = question.without_command()
        return predict_target(user, question.cluster, question.parse(upload), question.cascade)
    except TargetError as error:
        raise HttpError(422, in_field_terms(error)) from None


def predict_target(
    user: User, cluster: str, target: Target, cascade: Cascade, ignore_not_found: bool = False
) -> WhatIfResult:
    """Return the forecast for a target that is already parsed. Raise TargetError if it cannot be deleted."""
    scope, status = scope_of(user), _cluster(user, cluster)
    reader = cached_cluster(status.cluster)
    allowed = partial(scope.allows, reader.name)
    forecast = make_forecast(reader, runtime.config(), target, cascade, allowed, ignore_not_found)
    spots = [*blind_spots(status, reader), *(spot for spot in forecast.blind_spots if spot not in reader.blind_spots())]
    forecast = dataclasses.replace(forecast, blind_spots=spots)
    shown, labels = _redact(forecast, scope), list(map(problem_label, forecast.findings))
    losses = [
        LossList(step.destroys, len(full.destroys)) for step, full in zip(shown.order, forecast.order, strict=False)
    ]
    return WhatIfResult(shown, verdict(forecast), labels, len(shown.order) < len(forecast.order), losses)


def _cluster(user: User, name: str) -> cluster_status.ClusterStatus:
    statuses = cluster_status.cluster_statuses(user, name)
    if not statuses:
        raise HttpError(404, "The cluster does not exist, or is outside your scope.")
    if len(statuses) > 1:
        raise HttpError(422, f"Choose a cluster: {', '.join(sorted(status.cluster.name for status in statuses))}.")
    [status] = statuses
    if not status.cluster.fresh:
        raise HttpError(409, f"Limbo cannot predict a deletion while the cluster is {status.state}. {status.problem}")
    return status


def _redact(forecast: Forecast, scope: Scope) -> Forecast:
    cluster = forecast.cluster
    if scope.allows(cluster, None):
        return forecast

    def redact_warning(warning: PreflightWarning) -> PreflightWarning:
        redactor = Redactor(cluster, scope, (*warning.about, *warning.mentions), ())
        note = Unchecked(warning.text, warning.mentions)
        text = redactor.unchecked(note) if warning.topic is Topic.UNCHECKED else redactor.text(warning.text)
        if warning.topic is Topic.DATA_LOSS and not all(map(redactor.visible, warning.about)):
            text = "The deletion would destroy the data or external resources of an object outside your scope."
        return PreflightWarning(warning.topic, text, tuple(map(redactor.ref, warning.about)))

    def redact_step(step: TeardownStep) -> TeardownStep:
        redactor = Redactor(
            cluster, scope, (*step.objects, *step.mentions, *(lost.object for lost in step.destroys)), ()
        )
        destroys = tuple(lost for lost in step.destroys if redactor.visible(lost.object))
        return dataclasses.replace(
            step,
            why=redactor.text(step.why),
            warning=step.warning and redactor.text(step.warning),
            mentions=(),
            destroys=destroys,
        )

    # Following only some of the steps is unsafe, so hide them all if one is outside the scope.
    order_in_scope = all(scope.allows(cluster, ref.scope) for step in forecast.order for ref in step.objects)
    return dataclasses.replace(
        forecast,
        deletes=[ref for ref in forecast.deletes if scope.allows(cluster, ref.scope)],
        findings=[redact(finding, cluster, scope) for finding in forecast.findings],
        obstacles=[redact(obstacle, cluster, scope) for obstacle in forecast.obstacles],
        order=list(map(redact_step, forecast.order)) if order_in_scope else [],
        warnings=list(map(redact_warning, forecast.warnings)),
    )
