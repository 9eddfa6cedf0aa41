"""Updates incidents when their findings change."""

from collections.abc import Collection, Mapping
from datetime import datetime
from itertools import groupby
from typing import Any, NamedTuple

import msgspec
from django.db.models import Count, Min, OuterRef, QuerySet, Subquery
from django.utils import timezone

from dashboard.findings.models import FLAGGED, Finding, Incident, Membership
from limbo.diagnosis.core import text
from limbo.diagnosis.core.causes import LEFTOVERS
from limbo.diagnosis.core.model import Cause, Diagnosis, State
from limbo.diagnosis.core.serialize import stable_id
from limbo.records import ObjectRef
from watcher.store import bulk


class MemberTotals(NamedTuple):
    kinds: dict[str, int]
    scopes: list[str]
    since: datetime
    critical_at: datetime


def member_totals(members: QuerySet[Membership]) -> dict[int, MemberTotals]:
    """Return the totals of these members for each incident id, in one query."""
    groups = members.values_list("incident", "finding__kind", "finding__scope").order_by("incident")
    rows = groups.annotate(Count("pk"), Min("finding__since"), Min("finding__critical_at"))
    totals = {}
    for incident_id, group in groupby(rows, key=lambda row: row[0]):
        _, kinds, scopes, counts, since, critical_at = zip(*group, strict=True)
        by_kind = dict.fromkeys(kinds, 0)
        for kind, count in zip(kinds, counts, strict=True):
            by_kind[kind] += count
        totals[incident_id] = MemberTotals(by_kind, sorted(set(scopes)), min(since), min(critical_at))
    return totals


def key_of(cause: Cause) -> str:
    return stable_id(cause.incident)


def summarize(kinds: Mapping[str, int], cause: Cause, lead: ObjectRef | None, resolved: bool = False) -> str:
    """Return the incident's summary. `kinds` counts all members, including `lead`."""
    order = sorted(kinds, key=lambda kind: (not lead or kind != lead.kind, -kinds[kind], kind))
    parts = [text.counted(kinds[kind], kind) for kind in order]
    if lead and kinds.get(lead.kind) == 1:
        parts[0] = text.named(lead)
    if len(parts) > 3:
        parts[2:] = [f"{sum(kinds[kind] for kind in order[2:]):,} other objects"]
    one = sum(kinds.values()) == 1
    verb = ("was" if one else "were") if resolved else ("is" if one else "are")
    state = "left over" if cause.code in LEFTOVERS else "blocked"
    return f"{text.joined(parts)} {verb} {state} because {cause.reason}."


def _state(cause: Cause) -> State:
    return State.LEFTOVER if cause.code in LEFTOVERS else State.STUCK


def regroup(cluster_id: int, diagnoses: Mapping[str, Diagnosis | None]) -> list[int]:
    """Update the incidents of these findings, and return the ids of the incidents that changed.

    `diagnoses` maps the id of each changed finding to its diagnosis, or to None if it is resolved. The findings must
    already be saved.
    """
    flagged = {pk: found for pk, found in diagnoses.items() if found and found.state in FLAGGED}
    causes = {key_of(cause): cause for found in flagged.values() for cause in found.causes}
    ongoing = Incident.objects.filter(cluster_id=cluster_id, resolved=None)
    ids = dict(ongoing.filter(key__in=causes).values_list("key", "pk")) if causes else {}
    now = timezone.now()
    new = [
        Incident(cluster_id=cluster_id, key=key, code=cause.code, state=_state(cause), since=now, critical_at=now)
        for key, cause in sorted(causes.items())
        if key not in ids
    ]
    ids |= {incident.key: incident.pk for incident in Incident.objects.bulk_create(new)}
    wanted = {(ids[key_of(cause)], pk) for pk, found in flagged.items() for cause in found.causes}
    current = Membership.objects.filter(finding_id__in=diagnoses, current=True).values_list("pk", "incident", "finding")
    left = {pk: incident for pk, incident, finding in current if (incident, finding) not in wanted}
    Membership.objects.filter(pk__in=left).update(current=False)
    depths = {pk: sum(edge.count for edge in found.chain) for pk, found in flagged.items()}
    rows = [{"incident_id": id, "finding_id": pk, "current": True, "depth": depths[pk]} for id, pk in sorted(wanted)]
    bulk.insert(Membership, rows, replace=["incident_id", "finding_id"])
    return update({*ids.values(), *left.values()})


def update(ids: Collection[int]) -> list[int]:
    """Bring these incidents up to date with their members, and return the ids of those that changed."""
    members = Membership.objects.filter(current=True)
    outermost = members.filter(incident=OuterRef("pk")).order_by("-depth", "finding__since", "finding_id")
    rows = list(Incident.objects.filter(pk__in=ids).annotate(new_lead=Subquery(outermost.values("finding_id")[:1])))
    leads = Finding.objects.only("state", "body").in_bulk({row.new_lead or row.lead_id for row in rows} - {None})
    totals = member_totals(members.filter(incident__in=ids))
    if ended := [row.pk for row in rows if not row.new_lead]:
        totals |= member_totals(Membership.objects.filter(incident__in=ended))
    changed = []
    for row in rows:
        # Retention may have deleted every member.
        counted = totals.get(row.pk) or MemberTotals({}, [], row.since, row.critical_at)
        fields = _current_fields(row, leads.get(row.new_lead or row.lead_id), counted, resolved=not row.new_lead)
        if any(getattr(row, name) != value for name, value in fields.items()):
            vars(row).update(fields, changed=timezone.now())
            changed.append(row)
    bulk.insert(Incident, [bulk.row_of(row) for row in changed], replace=["id"])
    return [row.pk for row in changed]


def _current_fields(incident: Incident, lead: Finding | None, totals: MemberTotals, resolved: bool) -> dict[str, Any]:
    kinds, scopes, since, critical_at = totals
    counts = {"count": sum(kinds.values()), "kinds": kinds, "scopes": scopes}
    if resolved or not lead:
        summary = summarize(kinds, incident.cause, lead.diagnosis.object if lead else None, resolved=True)
        return counts | {"state": State.RESOLVED, "resolved": timezone.now(), "summary": summary}
    diagnosis = lead.diagnosis
    cause = next(cause for cause in diagnosis.causes if key_of(cause) == incident.key)
    best = next((remedy for remedy in diagnosis.remedies if remedy.cause is cause.code and not remedy.refused), None)
    return counts | {
        "lead_id": lead.pk,
        "summary": summarize(kinds, cause, diagnosis.object),
        "cause_body": msgspec.json.encode(cause).decode(),
        "next_action": best.title if best else "",
        "since": since,
        "critical_at": critical_at,
    }
