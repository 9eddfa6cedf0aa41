"""Reads what the conditions of several alerts need, with one query for all of them instead of one for each."""

from __future__ import annotations

from collections import defaultdict
from datetime import datetime
from functools import cached_property

from django.db.models import QuerySet

from dashboard.alerts.evaluation import coverage
from dashboard.alerts.evaluation.members import Member, current_members, past_members
from dashboard.alerts.models import Alert, Delivery, Silence
from dashboard.findings.models import Finding, Incident, Membership
from limbo.diagnosis.core.model import CATCHING_UP, Diagnosis
from watcher.models import Cluster


class Batch:
    """Some alerts of one cluster, at one moment. Each query runs when the first alert needs its result."""

    def __init__(self, cluster_id: int, alerts: list[Alert], now: datetime) -> None:
        self.cluster, self.alerts, self.now = Cluster.objects.defer("stamps").get(id=cluster_id), alerts, now
        self.up_to_date = coverage.is_current(self.cluster, coverage.last_diagnosed(self.cluster))
        self._sent_to: dict[str, set[str]] = {}
        incidents = Incident.objects.in_bulk([alert.incident_id for alert in alerts if alert.incident_id])
        for alert in alerts:
            alert.cluster, alert.incident = self.cluster, incidents.get(alert.incident_id)

    def follow_recurrences(self) -> None:
        """Give each alert the open incident that has its key, if there is one."""
        alerts = {
            alert.key: alert
            for alert in self.alerts
            if not (alert.about_replaced_cluster or (alert.incident and not alert.incident.resolved))
        }
        for incident in self.cluster.incidents.filter(key__in=alerts, resolved=None):
            alerts[incident.key].incident = incident

    def silences(self, alert: Alert) -> list[Silence]:
        return [silence for silence in self._silences if silence.applies_to(alert.cluster_id, alert.key)]

    def members(self, alert: Alert) -> list[Member]:
        """Return the incident's current members. Once it is resolved, return all that the alert has covered."""
        if alert.incident and not alert.incident.resolved:
            return self._current_members[alert.incident.id]
        return self._past_members[alert.id]

    def diagnosis(self, finding_id: str) -> Diagnosis | None:
        finding = self._leads.get(finding_id) or Finding.objects.filter(pk=finding_id).first()
        return finding.diagnosis if finding else None

    @cached_property
    def in_firing_alerts(self) -> set[str]:
        """Return the IDs of the members that are current members of any firing alert."""
        return self._also_in(self._firing())

    @cached_property
    def in_ending_alerts(self) -> set[str]:
        """Return the IDs of the members that were in an alert that has fired and is about to end."""
        ending = {"incident__alerts__state": Alert.State.FIRING, "incident__resolved__gt": self.now - CATCHING_UP}
        return self._also_in(Membership.objects.filter(**ending))

    def sent_to(self, receiver: str) -> set[str]:
        """Return the IDs of the members that are in a firing alert that the receiver has accepted."""
        if receiver not in self._sent_to:
            sent = Delivery.objects.filter(receiver=receiver, state=Delivery.State.SENT, alert__ended=None)
            self._sent_to[receiver] = self._also_in(self._firing().filter(incident__in=sent.values("alert__incident")))
        return self._sent_to[receiver]

    def _firing(self) -> QuerySet[Membership]:
        return Membership.objects.filter(current=True, incident__alerts__state=Alert.State.FIRING)

    def _also_in(self, memberships: QuerySet[Membership]) -> set[str]:
        own = Membership.objects.filter(incident__in=[pk for ids in self._covered.values() for pk in ids])
        return set(memberships.filter(finding__in=own.values("finding")).values_list("finding", flat=True))

    @cached_property
    def _silences(self) -> list[Silence]:
        return list(Silence.objects.active().filter(cluster=self.cluster))

    @cached_property
    def _covered(self) -> dict[int, list[int]]:
        """Return the IDs of the incidents that each alert has covered. There are several if one recurred."""
        covered = {alert.id: [alert.incident_id] for alert in self.alerts if alert.incident_id}
        recurred = [alert for alert in self.alerts if alert.first_incident not in (None, alert.incident_id)]
        by_key = defaultdict(list)
        for key, pk in self.cluster.incidents.filter(key__in=[one.key for one in recurred]).values_list("key", "id"):
            by_key[key].append(pk)
        for alert in recurred:
            first, last = alert.first_incident or 0, alert.incident_id or 0
            covered[alert.id] = [pk for pk in by_key[alert.key] if first <= pk <= last]
        return covered

    @cached_property
    def _current_members(self) -> dict[int, list[Member]]:
        return current_members([one.incident.id for one in self.alerts if one.incident and not one.incident.resolved])

    @cached_property
    def _past_members(self) -> dict[int, list[Member]]:
        ended = [alert.id for alert in self.alerts if alert.incident and alert.incident.resolved]
        return past_members({alert_id: self._covered[alert_id] for alert_id in ended})

    @cached_property
    def _leads(self) -> dict[str, Finding]:
        """Return each alert's outermost finding. Its diagnosis is usually the only one that a message needs."""
        ids = [member.id for alert in self.alerts if alert.incident for member in self.members(alert)[:1]]
        return Finding.objects.only("state", "body").in_bulk(ids)
