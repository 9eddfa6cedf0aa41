"""The little that alerts need to know of an incident's findings, of which there may be thousands."""

from __future__ import annotations

from datetime import datetime
from typing import NamedTuple

from dashboard.findings.models import Incident, Membership
from watcher.models import Item


class Member(NamedTuple):
    scope: str = ""
    kind: str = ""
    namespace: str = ""
    name: str = ""
    state: str = ""
    since: datetime | None = None
    labels: dict[str, str] = {}

    @property
    def title(self) -> str:
        return f"{self.kind} `{self.namespace}/{self.name}`" if self.namespace else f"{self.kind} `{self.name}`"


# An alert about a cluster itself is routed and silenced as a cluster-scoped object would be.
WHOLE_CLUSTER = Member()


def members_of(incident: Incident) -> list[Member]:
    """The outermost first. Once it is resolved, every member that it had."""
    rows = Membership.objects.filter(incident=incident).order_by("-depth", "finding__since", "finding__name")
    if incident.resolved is None:
        rows = rows.filter(current=True)
    return [Member(*row) for row in rows.values_list(*(f"finding__{field}" for field in Member._fields))]


def with_namespace_labels(cluster_id: int, members: list[Member]) -> list[Member]:
    """Teams more often label a namespace than each thing in it. An object's own label wins."""
    names = {member.namespace for member in members} - {""}
    namespaces = Item.objects.filter(cluster_id=cluster_id, group="", kind="Namespace", namespace="", name__in=names)
    labels = {item.name: item.record.labels for item in namespaces}
    return [member._replace(labels={**labels.get(member.namespace, {}), **member.labels}) for member in members]
