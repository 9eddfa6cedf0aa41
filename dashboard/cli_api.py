"""The routes under /api/v1/cli. They return the types in `limbo.remote.results`, redacted to the token's scope.

Their JSON follows Limbo's internal types, so they are left out of the OpenAPI document.
"""

import contextlib
import dataclasses
from collections.abc import Iterator

import msgspec
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from msgspec.structs import replace
from ninja import Query, Router
from pydantic import BaseModel, Field

from dashboard import runtime
from dashboard.accounts.actor import Actor
from dashboard.accounts.models import Role, User
from dashboard.accounts.permissions.decorators import api_requires
from dashboard.accounts.permissions.scope import Scope, ScopedQuerySet, scope_of
from dashboard.common.errors import HttpError
from dashboard.findings.preflight.cluster import cached_cluster
from dashboard.findings.preflight.risks import redact_risk
from dashboard.findings.preflight.what_if import predict_target
from dashboard.findings.queries import cluster_status, scoped
from dashboard.findings.queries.filters import Text
from dashboard.findings.reconcile.stored_cluster import StoredCluster
from dashboard.findings.redaction import Redactor, redact
from dashboard.remediation.models import Plan
from dashboard.remediation.plans import decisions, planning, policy
from dashboard.remediation.rescue.scoped import ScopedRescue
from dashboard.remediation.scoped import redact_report, redact_steps
from limbo import kinds
from limbo.cli.options.object_names import no_such_namespace, no_such_object, split_target
from limbo.config.errors import UsageError
from limbo.diagnosis.core.context import Context
from limbo.diagnosis.core.model import Destroyed
from limbo.diagnosis.engine import Engine
from limbo.preflight.risks import DeletionRisk, deletion_risks
from limbo.preflight.targets.parse import Cascade, parse_target
from limbo.preflight.targets.resource_names import kinds_called, no_such_kind
from limbo.records import Json, ObjectRef
from limbo.remote import results
from limbo.rescue.summary import Summary, no_volume_left, not_terminating
from watcher.models import Cluster, Item

router = Router()


class Place(BaseModel):
    cluster: Text = ""
    namespace: Text = ""


class ScanQuery(Place):
    risks: bool = False


class ObjectQuery(Place):
    target: Text


class RescueQuery(ObjectQuery):
    folder: str = ""  # for the printed commands
    manifests: bool = False


class PreflightQuery(Place):
    target: str = Field("", pattern=r"^[^\x00]*$")  # the words of the command line
    selector: str | None = None
    manifests: str = ""
    description: str = ""  # how the user named the manifests
    cascade: Cascade = Cascade.BACKGROUND
    ignore_not_found: bool = False


class _Items(ScopedQuerySet[Item]):
    scope_field = "namespace"


@router.get("/identity", include_in_schema=False)
def identity(request: HttpRequest) -> HttpResponse:
    user = api_requires(request, Role.VIEWER)
    role = next(role for role in (Role.ADMIN, Role.OPERATOR, Role.VIEWER) if user.can(role))
    names = sorted(status.cluster.name for status in cluster_status.cluster_statuses(user))
    return _reply(results.Identity(user.username, role.value, names))


@router.get("/scan", include_in_schema=False)
def scan(request: HttpRequest, query: Query[ScanQuery]) -> HttpResponse:
    user = api_requires(request, Role.VIEWER)
    status, scope, namespace = _cluster(user, query.cluster), scope_of(user), query.namespace
    cluster, stored = status.cluster, StoredCluster(status.cluster)
    findings = scoped.findings(user).open().filter(cluster=cluster)
    items = _Items(Item).visible_to(user).filter(cluster=cluster)
    if namespace:
        _require_in_scope(scope, cluster, namespace)
        findings, items = findings.filter(scope=namespace), items.filter(namespace=namespace)
        known = [record.name for record in stored.records(kinds.NAMESPACE) if scope.allows(cluster.name, record.name)]
        if stored.can_list(kinds.NAMESPACE) and namespace not in known and not items.exists():
            raise HttpError(404, str(no_such_namespace(namespace, known)))
    risks, unchecked = _risks(cluster, scope, namespace) if query.risks else (None, [])
    return _reply(
        results.Scan(
            cluster=cluster.name,
            now=stored.now,
            findings=[scoped.diagnosis(finding, scope) for finding in findings],
            blind_spots=status.blind_spots,
            objects=items.count(),
            risks=risks,
            risks_unchecked=unchecked,
        )
    )


@router.post("/explain", include_in_schema=False)
def explain(request: HttpRequest, query: ObjectQuery) -> HttpResponse:
    user = api_requires(request, Role.VIEWER)
    status, scope = _cluster(user, query.cluster), scope_of(user)
    stored = StoredCluster(status.cluster)
    ref = _named(status, stored, scope, query)
    records = stored.records(ref.group_kind, namespace=ref.namespace, name=ref.name)
    if not records:
        if not stored.can_list(ref.group_kind):
            raise HttpError(
                409, f"Limbo cannot list this kind, so {ref} may or may not exist. {status.problem}".strip()
            )
        missing = str(no_such_object(ref.kind, ref.namespace, ref.name))
        return _reply(results.Explanation(cluster=stored.name, now=stored.now, missing=missing))
    record = records[0]
    finding = scoped.findings(user).open().filter(cluster=status.cluster, uid=record.uid).first()
    diagnosis = finding.diagnosis if finding else None
    if not finding and record.deletion_timestamp:  # the reconciler has not reached it yet
        diagnosis = Engine(stored, runtime.config()).diagnose(record)
    found = results.Explanation.of(stored, record, diagnosis and redact(diagnosis, stored.name, scope))
    # A CRD is outside a team's scope, but its name only repeats the kind of the team's own object.
    container = found.container and replace(found.container, uid="")
    return _reply(replace(found, blind_spots=status.blind_spots, container=container))


@router.post("/preflight", include_in_schema=False)
def preflight(request: HttpRequest, query: PreflightQuery) -> HttpResponse:
    user = api_requires(request, Role.VIEWER)
    cluster = _cluster(user, query.cluster).cluster
    manifests = [(query.description or "the manifests", query.manifests)] if query.manifests else []
    with _usage_errors():
        target = parse_target(query.target.split(), query.selector, manifests, query.namespace or None)
        forecast = predict_target(user, cluster.name, target, query.cascade, query.ignore_not_found).forecast
    # The pages do not show these fields, so they are not redacted yet. A hidden loss still counts as a loss.
    redactor = Redactor(cluster.name, scope_of(user), (), ())
    destroys = tuple(
        lost if redactor.visible(lost.object) else Destroyed(redactor.ref(lost.object), "data outside your scope")
        for lost in forecast.destroys
    )
    order = [dataclasses.replace(step, action=None) for step in forecast.order]
    forecast = dataclasses.replace(forecast, destroys=destroys, needs=[], order=order)
    return _reply(results.Prediction(timezone.now(), forecast))


@router.post("/rescue", include_in_schema=False)
def rescue(request: HttpRequest, query: RescueQuery) -> HttpResponse:
    """Plan a rescue. This changes nothing: the command creates a plan for each switch."""
    user = api_requires(request, Role.OPERATOR)
    status, scope = _cluster(user, query.cluster), scope_of(user)
    cluster, stored = status.cluster, StoredCluster(status.cluster)
    ref = _named(status, stored, scope, query)
    if not (cluster.fresh and stored.can_list(ref.group_kind)):
        raise HttpError(
            409, f"Limbo has no current list of this kind, so it cannot rescue {ref}. {status.problem}".strip()
        )
    found = ScopedRescue(cluster, ref, scope, query.folder)
    if not found.plan.target.uid and not found.plan.volumes:
        problem = f"{no_such_object(ref.kind, ref.namespace, ref.name)}{no_volume_left(ref)}"
        return _reply(Summary(cluster=cluster.name, target=ref, problem=problem))
    if not found.plan.terminating:
        return _reply(Summary(cluster=cluster.name, target=ref, problem=not_terminating(ref)))
    result = found.summarize(query.manifests)
    if count := len(result.manifests):
        about: Json = {"cluster": cluster.name, "scope": ref.scope, "object": result.target}
        Actor.of(request).record("manifests.downloaded", outcome="downloaded", manifests=count, **about)
    return _reply(result)


@router.get("/preview", include_in_schema=False)
def preview(request: HttpRequest, finding: str, remedy: str) -> HttpResponse:
    user = api_requires(request, Role.OPERATOR)
    offer = planning.offer_of(user, finding, remedy)
    return _reply(redact_report(planning.preview(user, offer), offer[0].cluster.name, scope_of(user)))


@router.get("/plans/{int:id}", include_in_schema=False)
def read_plan(request: HttpRequest, id: int) -> HttpResponse:
    user = api_requires(request, Role.VIEWER)
    plan = decisions.plan_for(user, id)
    steps = redact_steps(plan, plan.steps.defer("backup").order_by("pk"), scope_of(user))
    return _reply(
        results.PlanStatus(
            id=plan.pk,
            url=runtime.link("plan", plan.pk),
            state=str(plan.state),
            cluster=plan.cluster.name,
            title=plan.title,
            risk=plan.risk,
            reason=plan.reason,
            requester=plan.requester_name,
            approver=plan.approver_name,
            approved=bool(plan.applied and plan.approved)
            or (plan.state == Plan.State.READY and not policy.why_unapproved(plan, timezone.now())),
            why_approval=plan.why_approval,
            override=plan.override,
            steps=[results.PlanStep(str(shown.step.state), shown.result, shown.check) for shown in steps],
        )
    )


def _reply(result: object) -> HttpResponse:
    return HttpResponse(msgspec.json.encode(result), content_type="application/json")


@contextlib.contextmanager
def _usage_errors() -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise HttpError(422, str(error)) from None


def _cluster(user: User, name: str) -> cluster_status.ClusterStatus:
    statuses = {status.cluster.name: status for status in cluster_status.cluster_statuses(user)}
    if not name and len(statuses) == 1:
        [name] = statuses
    if name in statuses:
        return statuses[name]
    if not statuses:
        raise HttpError(404, "The server watches no cluster in your scope. Ask an admin to add you to a team.")
    raise HttpError(404 if name else 422, f"Choose a cluster with --context: {', '.join(sorted(statuses))}.")


def _require_in_scope(scope: Scope, cluster: Cluster, namespace: str | None) -> None:
    if not scope.allows(cluster.name, namespace):
        raise HttpError(404, "The target does not exist, or is outside your scope.")


def _named(status: cluster_status.ClusterStatus, stored: StoredCluster, scope: Scope, query: ObjectQuery) -> ObjectRef:
    """Return the object that the command line names, with no UID."""
    with _usage_errors():
        word, namespace, name = split_target([query.target])
    if not (found := kinds_called(stored.resources().values(), word)):
        unknown = no_such_kind(stored.resources().values(), word, (s.resource for s in status.spots if not s.kind))
        # 410 tells a command that follows a deletion that the object's kind was deleted, and so was the object.
        certain = not status.problem and all(spot.kind or spot.excluded for spot in status.spots)
        raise HttpError(410 if certain else 409, status.problem or unknown)
    namespace = (namespace or query.namespace or "default") if found[0].namespaced else None
    ref = ObjectRef(found[0].api_version, found[0].kind, namespace, name)
    _require_in_scope(scope, status.cluster, ref.scope)
    return ref


def _risks(cluster: Cluster, scope: Scope, namespace: str) -> tuple[list[DeletionRisk], list[str]]:
    """Return the risks, and what was not checked."""
    if not cluster.fresh:
        return [], ["Any risk, because the server's data is not current."]
    reader = cached_cluster(cluster)
    context = Context(reader, runtime.config())
    with context.tracing() as read:
        found = deletion_risks(
            context,
            reader.finalized(),
            lambda ref: scope.allows(cluster.name, ref.scope) and namespace in ("", ref.scope),
        )
    unchecked = {Redactor(cluster.name, scope, note.mentions, ()).unchecked(note) for note in read.unchecked}
    return [redact_risk(risk, cluster.name, scope) for risk in found], sorted(unchecked)
