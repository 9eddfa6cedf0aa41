"""Closes the findings and incidents of a cluster that another cluster has replaced."""

from django.db.models import F
from django.utils import timezone

from dashboard.findings.models import Finding, Incident, Membership, Pass
from dashboard.findings.reconcile import incidents
from limbo.diagnosis.core.model import State


def close_all(cluster_id: int) -> None:
    """Close everything that is open, in the caller's transaction. Each finding keeps its last diagnosis."""
    now = timezone.now()
    # A running reconcile would take the missing objects for deleted ones. The new fence stops it from saving that.
    restart = {"fence": F("fence") + 1, "lease_expires": None, "finished": None, "sweep_at": now}
    Pass.objects.filter(cluster_id=cluster_id).update(**restart)
    ended = {"state": State.RESOLVED, "resolved": now, "changed": now, "replaced": True}
    findings = Finding.objects.open().filter(cluster_id=cluster_id)
    findings.update(**ended, due=None, waiting_until=None, reads="", dependencies=None)
    ongoing = Incident.objects.filter(cluster_id=cluster_id, resolved=None)
    Membership.objects.filter(incident__in=ongoing, current=True).update(current=False)
    ids = list(ongoing.values_list("pk", flat=True))
    ongoing.update(replaced=True)
    incidents.update(ids)
