"""Limits alerts, silences, receivers and deliveries to what one user may see."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import cast

from django.db.models import Count, Min, OuterRef, Q, QuerySet, Subquery
from django.db.models.functions import Coalesce, Greatest
from django.http import HttpRequest

from dashboard import runtime
from dashboard.accounts.actor import Actor
from dashboard.accounts.models import Role
from dashboard.accounts.permissions.scope import scope_of
from dashboard.accounts.refusals import Refusal
from dashboard.alerts.delivery import outbox
from dashboard.alerts.delivery.message import Event
from dashboard.alerts.models import Acknowledgement, Alert, Delivery, Outlet, Silence, all_covered
from dashboard.findings.queries import scoped as findings
from limbo.config.patterns import matches
from watcher.models import Cluster, Item

NEWEST_FIRST = ("-id",)
_DEFAULT_SUMMARIES = {
    Alert.Type.INCIDENT: "Deletions were stuck.",
    Alert.Type.STALE: "Limbo cannot monitor this cluster.",
    Alert.Type.BLIND: "Limbo cannot read some kinds in this cluster.",
}


@dataclass(frozen=True)
class ScopedAlert:
    row: Alert
    summary: str
    cause: str
    scopes: list[str]  # of the members that the viewer may see
    whole_cluster: bool  # whether the whole cluster is in the viewer's scope
    acknowledgements: list[Acknowledgement]
    silences: list[Silence]

    @property
    def url(self) -> str:
        return runtime.link("alert", self.row.id)

    @property
    def namespaces(self) -> list[str]:
        """Return the namespaces that the viewer's acknowledgement or silence would cover. Empty means all."""
        return [] if self.whole_cluster else self.scopes

    @property
    def affected_namespaces(self) -> list[str]:
        return list(filter(None, self.scopes))

    @property
    def acknowledged(self) -> bool:
        return all_covered(self.scopes, self.acknowledgements)

    @property
    def silenced(self) -> bool:
        return all_covered(self.scopes, self.silences)

    @property
    def manageable(self) -> bool:
        """Return True if the viewer's scope allows acknowledging or silencing the alert.

        An alert about the cluster itself needs the whole cluster in scope.
        """
        return not self.row.ended and (
            self.whole_cluster or (self.row.type == Alert.Type.INCIDENT and bool(self.scopes))
        )


@dataclass(frozen=True)
class ScopedReceiver:
    """A receiver's name, type and status. It omits the URL, so that no page can show it."""

    name: str
    type: str
    outlet: Outlet
    pending: int
    due: datetime | None  # of its earliest pending message

    @property
    def next_attempt(self) -> datetime | None:
        paused = self.outlet.tried and not self.outlet.holder
        return max(self.due, self.outlet.busy_until) if self.due and paused else self.due

    @property
    def state(self) -> str:
        return "untried" if not self.outlet.tried else "failing" if self.outlet.failures else "working"


@dataclass(frozen=True)
class SilencePreview:
    """What a silence would match, before it is saved."""

    cluster: Cluster
    namespaces: list[str]
    unknown: list[str]  # the namespaces that the cluster does not have
    alerts: list[ScopedAlert]


class Viewer:
    """Queries alerts, silences, receivers and deliveries within one user's scope."""

    def __init__(self, actor: Actor) -> None:
        self.actor, self.user, self.scope = actor, actor.user, scope_of(actor.user)
        self.is_operator = self.user.can(Role.OPERATOR)

    @classmethod
    def of(cls, request: HttpRequest) -> Viewer:
        """Return the request's viewer. It is kept on the request, so that clusters are read only once."""
        if "alert_viewer" not in vars(request):
            vars(request)["alert_viewer"] = cls(Actor.of(request))
        return cast(Viewer, vars(request)["alert_viewer"])

    @cached_property
    def clusters(self) -> dict[int, Cluster]:
        clusters = Cluster.objects.defer("stamps").order_by("name")
        return {cluster.id: cluster for cluster in clusters if self.scope.sees_cluster(cluster.name)}

    @cached_property
    def whole_clusters(self) -> list[int]:
        """Return the IDs of the clusters that are entirely in scope."""
        return [cluster.id for cluster in self.clusters.values() if self.scope.allows(cluster.name, None)]

    def alerts(self) -> QuerySet[Alert]:
        """Return the alerts in scope.

        An alert about a cluster is hidden until it fires, because every cluster is briefly stale after Limbo starts.
        """
        about_cluster = ~Q(type=Alert.Type.INCIDENT)
        rows = Alert.objects.exclude(about_cluster & Q(state=Alert.State.WAITING))
        if not self.scope.everything:
            partly = Q(incident__in=findings.incidents(self.user)) | (about_cluster & Q(cluster__in=self.clusters))
            rows = rows.filter(Q(cluster__in=self.whole_clusters) | partly)
        rows = rows.select_related("cluster", "incident__cluster").prefetch_related("acknowledgements")
        return rows.defer("cluster__stamps", "incident__cluster__stamps")

    def alert(self, alert_id: int) -> ScopedAlert:
        for alert in self.scoped(self.alerts().filter(id=alert_id)):
            return alert
        raise Refusal(404, f"Alert {alert_id} does not exist, or is outside your scope.")

    def scoped(self, alerts: Iterable[Alert]) -> list[ScopedAlert]:
        rows = list(alerts)
        incidents = {alert.incident_id: alert.incident for alert in rows if alert.incident}
        by_id = {incident.row.id: incident for incident in findings.scope_incidents(incidents.values(), self.user)}
        silences = list(Silence.objects.active().filter(cluster__in={alert.cluster_id for alert in rows}))
        return [self._scoped(alert, by_id.get(alert.incident_id or 0), silences) for alert in rows]

    def _scoped(self, alert: Alert, incident: findings.ScopedIncident | None, silences: list[Silence]) -> ScopedAlert:
        whole_cluster = alert.cluster_id in self.whole_clusters
        scopes = incident.scopes if incident else [] if alert.type == Alert.Type.INCIDENT else [""]
        own = [silence for silence in silences if silence.applies_to(alert.cluster_id, alert.key)]
        return ScopedAlert(
            row=alert,
            summary=incident.summary
            if incident
            else (alert.summary if whole_cluster else "") or _DEFAULT_SUMMARIES[Alert.Type(alert.type)],
            cause=incident.row.code if incident else alert.type,
            scopes=scopes,
            whole_cluster=whole_cluster,
            acknowledgements=[ack for ack in alert.acknowledgements.all() if any(map(ack.covers, scopes))],
            silences=[] if alert.ended else [silence for silence in own if any(map(silence.covers, scopes))],
        )

    def silences(self) -> QuerySet[Silence]:
        """Return the active silences that affect something in scope."""
        rows = Silence.objects.active().select_related("cluster").defer("cluster__stamps")
        if self.scope.everything:
            return rows
        keys = set(findings.incidents(self.user).values_list("cluster", "key"))
        relevant = [
            silence.id
            for silence in rows.filter(cluster__in=self.clusters)
            if silence.cluster_id in self.whole_clusters
            or self.namespaces(silence)
            or (not silence.namespaces and (not silence.key or (silence.cluster_id, silence.key) in keys))
        ]
        return rows.filter(id__in=relevant)

    def preview_silence(self, cluster: Cluster, namespaces: list[str]) -> SilencePreview:
        """Return what the silence would match. The caller checks that the viewer `covers` it."""
        existing = Item.objects.filter(cluster=cluster, group="", kind="Namespace", namespace="", name__in=namespaces)
        unknown = set(namespaces).difference(existing.values_list("name", flat=True))
        silence = Silence(namespaces=namespaces)
        alerts = self.scoped(self.alerts().filter(cluster=cluster, ended=None).order_by("severity", "-id"))
        matching = [alert for alert in alerts if any(map(silence.covers, alert.scopes))]
        return SilencePreview(cluster, namespaces, sorted(unknown), matching)

    def namespaces(self, silence: Silence) -> list[str]:
        return [name for name in silence.namespaces if self.scope.allows(silence.cluster.name, name)]

    def covers(self, cluster: str, namespaces: list[str]) -> bool:
        return all(self.scope.allows(cluster, name) for name in namespaces or [""])

    @cached_property
    def receiver_types(self) -> dict[str, str]:
        """Return the type of each visible receiver, by name. A team sees the receivers of the routes that name it."""
        config = runtime.config().alerts
        routes = [r for r in config.routes if r.teams and any(matches(r.teams, t.name) for t in self.scope.teams)]
        own = {name for route in routes for name in route.receivers}
        return {item.name: item.type for item in config.receivers if self.scope.everything or item.name in own}

    def receivers(self) -> list[ScopedReceiver]:
        outlets = Outlet.objects.in_bulk(list(self.receiver_types))
        queues = outbox.pending().values_list("receiver").annotate(Count("id"), Min("due"))
        pending = {name: (count, due) for name, count, due in queues}
        return [
            ScopedReceiver(name, type_, outlets.get(name, Outlet()), *pending.get(name, (0, None)))
            for name, type_ in self.receiver_types.items()
        ]

    def deliveries(self) -> QuerySet[Delivery]:
        """Return the deliveries in scope. `next_attempt` is later than `due` if the receiver is paused."""
        pause = Outlet.objects.filter(receiver=OuterRef("receiver"), holder="").values("busy_until")
        rows: QuerySet[Delivery] = Delivery.objects.annotate(
            next_attempt=Greatest("due", Coalesce(Subquery(pause), "due"))
        )
        if self.scope.everything:
            return rows
        about = Q(cluster=None) | Q(alert=None, cluster__in=self.clusters) | Q(alert__in=self.alerts())
        return rows.filter(Q(cluster__in=self.whole_clusters) | (Q(receiver__in=self.receiver_types) & about))

    def text_of(self, delivery: Delivery) -> str:
        """Return the message's text if the whole cluster is in scope. Teams may share a receiver, so others get ""."""
        # A flood's summary has no cluster, and counts the alerts of every team that shares the receiver.
        visible = self.scope.everything or delivery.event == Event.TEST or delivery.cluster_id in self.whole_clusters
        return delivery.message.text if visible else ""
