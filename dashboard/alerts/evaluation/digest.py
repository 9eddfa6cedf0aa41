"""Sends a periodic digest of leftovers. Leftovers block nothing, so the digest never goes to a pager."""

from __future__ import annotations

from collections import defaultdict
from datetime import datetime

from django.db import transaction
from django.db.models import Min
from django.utils import timezone

from dashboard import runtime
from dashboard.alerts.delivery import outbox, text
from dashboard.alerts.delivery.message import WARNING, Event, Message
from dashboard.alerts.delivery.routes import RouteMatch, match_receivers
from dashboard.alerts.evaluation import coverage
from dashboard.alerts.evaluation.members import current_members, unsilenced
from dashboard.alerts.models import Digest, Silence, new_token
from dashboard.alerts.receivers import PAGERS
from dashboard.findings.models import Incident
from dashboard.findings.redaction import redact_cause
from limbo.diagnosis.core.model import State
from watcher.models import Cluster

MAX_LINES = 10


def send_digests() -> None:
    config, now = runtime.config().alerts, timezone.now()
    receivers = {receiver.name for receiver in config.receivers if receiver.type not in PAGERS}
    if not receivers or not config.digest_every:
        return
    clusters = Cluster.objects.filter(incidents__state=State.LEFTOVER).annotate(first=Min("incidents__opened"))
    for cluster in clusters.filter(first__lte=now - config.group_wait):
        digest = Digest.objects.get_or_create(cluster=cluster)[0]
        due = not digest.sent or now - digest.sent >= config.digest_every
        if not (due or digest.postponed) or not coverage.is_current(cluster, coverage.last_diagnosed(cluster)):
            continue
        wanted = receivers if due else receivers & set(digest.postponed)
        parts, postponed = _leftovers_by_receiver(cluster), sorted(wanted & silenced_receivers(cluster))
        unchanged = Digest.objects.filter(cluster=cluster, sent=digest.sent, postponed=digest.postponed)
        with transaction.atomic():
            # If several workers race, this conditional update succeeds for only one.
            if unchanged.update(sent=now if due else digest.sent, postponed=postponed):
                for name in sorted(wanted.intersection(parts).difference(postponed)):
                    outbox.enqueue(name, _message(cluster.name, parts[name], now), cluster_id=cluster.id)


def silenced_receivers(cluster: Cluster) -> set[str]:
    """Return the receivers that have leftovers, all of which are silenced."""
    if not Silence.objects.active().filter(cluster=cluster).exists():
        return set()
    return _leftovers_by_receiver(cluster, ignore_silences=True).keys() - _leftovers_by_receiver(cluster).keys()


def _leftovers_by_receiver(
    cluster: Cluster, ignore_silences: bool = False
) -> dict[str, list[tuple[Incident, RouteMatch]]]:
    silences = [] if ignore_silences else list(Silence.objects.active().filter(cluster=cluster))
    parts = defaultdict(list)
    incidents = list(cluster.incidents.filter(state=State.LEFTOVER).order_by("-count", "since"))
    members_of = current_members([incident.id for incident in incidents])
    for incident in incidents:
        own = [silence for silence in silences if silence.applies_to(cluster.id, incident.key)]
        members = unsilenced(members_of[incident.id], own)
        for name, match in match_receivers(cluster, members, WARNING, incident.cause).items():
            parts[name].append((incident, match))
    return parts


def _message(cluster: str, parts: list[tuple[Incident, RouteMatch]], now: datetime) -> Message:
    members = {member[:4]: member for _, match in parts for member in match.members}.values()
    lines = [
        f"{text.subject(match.members)}, because {redact_cause(incident.cause, cluster, match.scope).reason}"
        for incident, match in parts
    ]
    verb = "is" if len(members) == 1 else "are"
    return Message(
        event=Event.DIGEST,
        at=now,
        since=min(member.since or now for member in members),
        token=new_token(),
        cluster=cluster,
        cause="leftovers",
        summary=f"{cluster}: {text.counted(len(members), 'object')} {verb} left over.",
        advice="Leftovers do not block any deletion. Review them when you have time.",
        url=f"{runtime.link('findings')}?state=leftover",
        details=text.truncated(lines, MAX_LINES),
        count=len(members),
    )
