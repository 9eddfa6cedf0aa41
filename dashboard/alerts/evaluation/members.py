"""Loads an incident's findings with only the fields that alerts need, because there may be thousands."""

from __future__ import annotations

from collections import defaultdict
from datetime import datetime
from typing import NamedTuple

import msgspec
from django.db.models import Exists, OuterRef

from dashboard.alerts.models import Silence, all_covered
from dashboard.findings.models import OPEN, Finding, Membership
from limbo.diagnosis.core.model import Cause, State
from watcher.models import Item, Tombstone

# The state of a resolved finding with no tombstone. A finding also resolves when its kind is no longer watched, so only
# a tombstone confirms that the object was deleted.
UNCONFIRMED = "unseen"
BATCH = 500  # diagnoses in memory at a time


class Member(NamedTuple):
    scope: str = ""
    kind: str = ""
    namespace: str = ""
    name: str = ""
    state: str = ""
    since: datetime | None = None
    labels: dict[str, str] = {}
    id: str = ""
    group: str = ""
    forced: str = ""

    @property
    def remains(self) -> bool:
        return self.state in OPEN

    @property
    def finished(self) -> bool:
        return not self.remains and self.state != UNCONFIRMED

    @property
    def title(self) -> str:
        return f"{self.kind} `{self.namespace}/{self.name}`" if self.namespace else f"{self.kind} `{self.name}`"


# An alert about a cluster itself is routed and silenced as a cluster-scoped object would be.
WHOLE_CLUSTER = Member()


_COLUMNS = [f"finding__{field}" for field in Member._fields]
_OUTERMOST = ("-depth", "finding__since", "finding__name")


def current_members(incident_ids: list[int]) -> dict[int, list[Member]]:
    """Return each incident's current members, outermost first."""
    members: dict[int, list[Member]] = {pk: [] for pk in incident_ids}
    rows = Membership.objects.filter(incident__in=incident_ids, current=True).order_by(*_OUTERMOST)
    for pk, *row in rows.values_list("incident", *_COLUMNS):
        members[pk].append(Member(*row))
    return members


def unsilenced(members: list[Member], silences: list[Silence]) -> list[Member]:
    return [member for member in members if not all_covered([member.scope], silences)]


def past_members(incident_ids: dict[int, list[int]]) -> dict[int, list[Member]]:
    """Given each alert's incidents, return each of its past members once, with its current state, outermost first."""
    alerts_of = defaultdict(list)
    for alert_id, ids in incident_ids.items():
        for pk in ids:
            alerts_of[pk].append(alert_id)
    tombstones = Tombstone.objects.filter(cluster=OuterRef("finding__cluster"), uid=OuterRef("finding__uid"))
    rows = Membership.objects.filter(incident__in=alerts_of).order_by(*_OUTERMOST)
    members: dict[int, dict[str, Member]] = {alert_id: {} for alert_id in incident_ids}
    for pk, *row, deleted in rows.values_list("incident", *_COLUMNS, Exists(tombstones)):
        member = Member(*row)
        if member.state == State.RESOLVED and not deleted:
            member = member._replace(state=UNCONFIRMED)
        for alert_id in alerts_of[pk]:
            members[alert_id].setdefault(member.id, member)
    return {alert_id: list(found.values()) for alert_id, found in members.items()}


def with_namespace_labels(cluster_id: int, members: list[Member]) -> list[Member]:
    """Add each namespace's labels to its members, because teams often label only the namespace.

    If the object has the same label, its own value is used.
    """
    names = {member.namespace for member in members} - {""}
    namespaces = Item.objects.filter(cluster_id=cluster_id, group="", kind="Namespace", namespace="", name__in=names)
    labels = {item.name: item.record.labels for item in namespaces}
    return [member._replace(labels={**labels.get(member.namespace, {}), **member.labels}) for member in members]


class _Blocked(msgspec.Struct):
    incident: str
    finalizer: str | None = None


class _Causes(msgspec.Struct):
    """The part of a stored Diagnosis that routing needs."""

    causes: tuple[_Blocked, ...] = ()


def blocked_finalizers(members: list[Member], cause: Cause) -> dict[str, set[str]]:
    """Return the finalizers that the cause blocks for each member, by id. One controller may have several."""
    found, decode = {}, msgspec.json.Decoder(_Causes).decode
    for start in range(0, len(members), BATCH):
        rows = Finding.objects.filter(pk__in=[member.id for member in members[start : start + BATCH]])
        for pk, body in rows.values_list("pk", "body"):
            if own := [each for each in decode(body).causes if each.incident == cause.incident]:
                found[pk] = {each.finalizer for each in own if each.finalizer}
    return found
