"""The conditions that raise an alert: an incident, a stale cluster, or blind spots. Each is evaluated at one moment."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from dashboard import runtime
from dashboard.accounts.permissions.scope import Scope, teams_for
from dashboard.alerts.delivery import text
from dashboard.alerts.delivery.message import ENDS, Event, Message
from dashboard.alerts.delivery.routes import RouteMatch, match_receivers
from dashboard.alerts.evaluation import coverage
from dashboard.alerts.evaluation.batch import Batch
from dashboard.alerts.evaluation.members import WHOLE_CLUSTER, Member, unsilenced
from dashboard.alerts.models import Alert, Silence
from dashboard.findings.models import Incident
from dashboard.findings.presenters.losses import LossList
from dashboard.findings.redaction import is_hidden, redact_cause
from limbo.config.durations import say_duration
from limbo.diagnosis.core.causes import TRANSIENT_CAUSES
from limbo.diagnosis.core.model import Cause, Diagnosis, State
from watcher.models import Coverage

STALE_CRITICAL_AFTER = timedelta(minutes=30)
MAX_NAMESPACES = 100
LOSSES_NAMED = 2  # PagerDuty cuts a summary at 1,024 characters, and the advice comes after these


class AlertCondition(ABC):
    def __init__(self, alert: Alert, batch: Batch) -> None:
        self.alert, self.batch, self.cluster, self.now = alert, batch, batch.cluster, batch.now
        self.config = runtime.config().alerts
        self.code = alert.type
        self.routed_as: Cause | str = alert.type
        self.up_to_date = batch.up_to_date

    @abstractmethod
    def present(self) -> bool: ...

    @abstractmethod
    def fires_at(self) -> datetime | None:
        """Return when the alert should fire, or None if the condition is present but should not fire yet."""

    @abstractmethod
    def summary(self, event: Event, members: list[Member], scope: Scope) -> str:
        """Return the alert's main sentence, without the cluster's name."""

    @abstractmethod
    def message_fields(self, event: Event, members: list[Member], scope: Scope) -> dict[str, Any]:
        """Return the fields of the message that depend on the type of alert."""

    def can_evaluate(self) -> bool:
        return self.up_to_date

    def critical_at(self) -> datetime | None:
        return None

    def outcome_pending(self) -> bool:
        """Return True if the condition has cleared, but it is too soon to know what happened to its objects."""
        return False

    def covered_by_other_alerts(self, members: list[Member], receiver: str) -> bool:
        """Return True if each member is in another firing alert that the receiver has received."""
        return not members

    @cached_property
    def members(self) -> list[Member]:
        return [WHOLE_CLUSTER]

    def receivers(self, silences: list[Silence]) -> dict[str, RouteMatch]:
        """Route the members that none of the silences covers."""
        return match_receivers(self.cluster, unsilenced(self.members, silences), self.alert.severity, self.routed_as)

    def message(self, event: Event, members: list[Member], scope: Scope) -> Message:
        defaults: dict[str, Any] = {
            "event": event,
            "since": self.alert.opened,
            "cause": self.alert.type,
            "url": runtime.link("clusters"),
        }
        return Message(
            at=self.now,
            token=self.alert.token,
            cluster=self.cluster.name,
            summary=f"{self.cluster.name}: {self.summary(event, members, scope)}",
            severity=self.alert.severity,
            alert=self.alert.id,
            **defaults | self.message_fields(event, members, scope),
        )


class IncidentCondition(AlertCondition):
    def __init__(self, alert: Alert, batch: Batch, incident: Incident) -> None:
        super().__init__(alert, batch)
        self.incident, self.code, self.routed_as = incident, incident.code, incident.cause
        # Findings' timestamps come from the API server's clock.
        self.offset = timedelta(seconds=self.cluster.clock_offset)

    def present(self) -> bool:
        return self.incident.state == State.STUCK

    def fires_at(self) -> datetime | None:
        if (
            self.alert.state == Alert.State.WAITING
            and self.incident.code in TRANSIENT_CAUSES
            and self._already_alerted()
        ):
            return None
        return self.alert.opened + self.config.group_wait

    def _already_alerted(self) -> bool:
        """Return True if every member is in an alert that has fired and is about to end."""
        ending = self.batch.in_ending_alerts
        return bool(ending) and all(member.id in ending for member in self.members)

    def critical_at(self) -> datetime:
        return self.incident.critical_at - self.offset

    def outcome_pending(self) -> bool:
        remaining = (member for member in self.members if member.state in (State.DELETING, State.STUCK))
        return any(member.id not in self.batch.in_firing_alerts for member in remaining)

    def covered_by_other_alerts(self, members: list[Member], receiver: str) -> bool:
        return all(member.id in self.batch.sent_to(receiver) for member in members)

    @cached_property
    def members(self) -> list[Member]:
        return self.batch.members(self.alert)

    def _first_diagnosis(self, members: list[Member]) -> Diagnosis | None:
        return self.batch.diagnosis(members[0].id) if members else None

    def _since(self, members: list[Member]) -> datetime:
        return min((member.since for member in members if member.since), default=self.incident.since) - self.offset

    def _cause(self, members: list[Member], scope: Scope) -> Cause:
        """Return the cause as the scope may see it. The incident's own may describe another team's object."""
        cause, cluster = self.incident.cause, self.cluster.name
        if not scope.allows(cluster, cause.at.scope):
            found = self._first_diagnosis([member for member in members if scope.allows(cluster, member.scope)])
            causes = found.causes if found else ()
            cause = next((own for own in causes if own.incident == cause.incident), cause)
        return redact_cause(cause, cluster, scope)

    def _losses(self, members: list[Member], scope: Scope) -> LossList:
        """Return what a fix of the cause destroys. That is the whole incident's, so one member's remedies show it."""
        found = self._first_diagnosis(members)
        remedies = [one for one in found.remedies if one.cause == self.incident.code] if found else []
        worst = sorted(remedies, key=lambda remedy: remedy.destroys_count)[-1:]
        routed = {"", *(member.scope for member in members)}
        return LossList.of(
            worst, lambda ref: (ref.scope or "") in routed and scope.allows(self.cluster.name, ref.scope)
        )

    def summary(self, event: Event, members: list[Member], scope: Scope) -> str:
        cause = self._cause(members, scope)
        # The culprit's team learns how many objects are stuck, but not their names.
        if len(members) == 1 and not scope.allows(self.cluster.name, members[0].scope):
            members = [members[0]._replace(namespace="", name="(hidden)")]
        if event in ENDS:
            age = (self.alert.cleared or self.now) - self._since(members)
            return text.ended(members, age, cause.reason, sum(bool(member.forced) for member in members))
        stuck = text.stuck(members, self.now - self._since(members), cause.reason)
        # Without the culprit's name the reason says little, so add what the team's own object shows.
        generic = cause.culprit and is_hidden(cause.culprit) and not is_hidden(cause.at)
        return " ".join((stuck, *text.symptoms(cause))) if generic else stuck

    def message_fields(self, event: Event, members: list[Member], scope: Scope) -> dict[str, Any]:
        cause = self._cause(members, scope)
        visible = [member for member in members if scope.allows(self.cluster.name, member.scope)]
        scopes = sorted({member.scope for member in visible})
        losses = LossList((), 0) if event in ENDS else self._losses(members, scope)
        listed = [member for member in visible if not member.finished] if event is Event.CLOSED else visible
        return {
            "since": self._since(members),
            "cause": cause.code.value,
            "url": runtime.link("incident", self.incident.id),
            "advice": "" if event in ENDS else text.advice(cause, bool(losses.total)),
            "destroys": tuple(losses.lines(LOSSES_NAMED)),
            "destroys_count": losses.total,
            "details": text.truncated([member.title for member in listed]) if len(members) > 1 else (),
            "count": len(members),
            "kinds": dict(Counter(member.kind for member in members)),
            "namespaces": tuple(filter(None, scopes))[:MAX_NAMESPACES],
            "teams": tuple(sorted({team for name in scopes for team in teams_for(self.cluster.name, name)})),
            "incident": self.alert.first_incident or self.incident.id,
            "culprit": str(cause.culprit) if cause.culprit and not is_hidden(cause.culprit) else "",
            "confidence": cause.confidence.value,
        }


class StaleCluster(AlertCondition):
    def can_evaluate(self) -> bool:
        return True

    def present(self) -> bool:
        return not self.up_to_date

    def fires_at(self) -> datetime:
        return self.alert.opened + self.config.blind_after

    def critical_at(self) -> datetime:
        return self.fires_at() + STALE_CRITICAL_AFTER

    def _reason_and_advice(self) -> tuple[str, str]:
        if self.cluster.error:
            return "its API server cannot be read", "Check the API server and Limbo's credentials."
        if self.cluster.stale:
            return "no watcher reports on it", "Check that Limbo's watcher is running."
        if not self.cluster.synced:
            return "its objects are still being listed", "Check the watcher's log."
        return "its diagnosis does not finish", "Check the workers' log."

    def summary(self, event: Event, members: list[Member], scope: Scope) -> str:
        age = say_duration((self.alert.cleared or self.now) - self.alert.opened)
        if event in ENDS and self.cluster.replaced_since(self.alert.opened):
            return (
                f"the cluster was replaced. Limbo is monitoring the new one, after {age}. The old cluster did not "
                "come back, and Limbo did not see what happened to its objects."
            )
        if event is Event.RESOLVED:
            return f"Limbo is monitoring this cluster again, after {age}."
        return f"Limbo has been unable to monitor this cluster for {age} because {self._reason_and_advice()[0]}."

    def message_fields(self, event: Event, members: list[Member], scope: Scope) -> dict[str, Any]:
        if event in ENDS and self.cluster.replaced_since(self.alert.opened):
            return {"event": Event.CLOSED, "replaced": True}
        advice = (
            f"{self._reason_and_advice()[1]} Until this is fixed, the cluster's other alerts cannot fire or resolve."
        )
        details = (self.cluster.error[:300],) if self.cluster.error else ()
        return {} if event is Event.RESOLVED else {"advice": advice, "details": details}


class BlindSpotCondition(AlertCondition):
    @cached_property
    def spots(self) -> list[Coverage]:
        return coverage.unexplained(self.cluster.id, self.now)

    def can_evaluate(self) -> bool:
        """Return False while a kind is being listed again, because that list may also fail."""
        syncing = self.cluster.coverage.filter(state=Coverage.State.SYNCING)
        return self.up_to_date and (self.present() or not syncing.exists())

    def present(self) -> bool:
        """Return True if any blind spot remains. One that an incident now explains still counts."""
        return coverage.blind_spots().filter(cluster=self.cluster).exists()

    def fires_at(self) -> datetime | None:
        if not self.spots:
            return None
        return max(self.spots[0].since + self.config.blind_after, self.alert.opened + self.config.group_wait)

    def summary(self, event: Event, members: list[Member], scope: Scope) -> str:
        if event is Event.RESOLVED:
            return "Limbo can read every watched kind again."
        first, others = self.spots[0], len(self.spots) - 1
        kinds = f"`{first.name}`" + (f" and {text.counted(others, 'other kind')}" if others else "")
        age = say_duration(self.now - first.since)
        return f"Limbo has been unable to read {kinds} for {age}, so it cannot detect stuck deletions there."

    def message_fields(self, event: Event, members: list[Member], scope: Scope) -> dict[str, Any]:
        if event is Event.RESOLVED:
            return {}
        advice = "Restore Limbo's RBAC permissions or the API, or exclude the kind in the config file."
        details = text.truncated([f"`{spot.name}`: {spot.reason[:200]}" for spot in self.spots])
        return {"since": self.spots[0].since, "advice": advice, "details": details}


def condition_of(alert: Alert, batch: Batch) -> AlertCondition | None:
    """Return the alert's condition, or None if its incident has been pruned."""
    if alert.type == Alert.Type.STALE:
        return StaleCluster(alert, batch)
    if alert.type == Alert.Type.BLIND:
        return BlindSpotCondition(alert, batch)
    return IncidentCondition(alert, batch, alert.incident) if alert.incident else None
