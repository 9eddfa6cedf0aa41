"""A cluster's rows, a clock that can be moved, and the sweep, for what needs no control plane."""

from datetime import datetime, timedelta

import yaml
from django.utils import timezone

from dashboard import runtime
from dashboard.alerts.delivery import keepalive, sender
from dashboard.alerts.evaluation import lifecycle
from dashboard.alerts.evaluation.evaluator import Sweeper
from dashboard.alerts.models import Delivery
from dashboard.findings.models import Finding, Incident, Membership, Pass
from limbo.diagnosis.core.causes import CauseCode
from limbo.diagnosis.core.model import State
from limbo.records import ObjectRef
from tests.ui import rows
from watcher.models import Cluster, Tombstone

API = ObjectRef("apiregistration.k8s.io/v1", "APIService", None, "v1beta1.metrics.k8s.io", "uid-api")
DEAD_API = {
    "culprit": API,
    "key": "api",
    "code": CauseCode.API_UNAVAILABLE,
    "controller": None,
    "reason": "APIService `v1beta1.metrics.k8s.io` has no backend",
    "advice": "Restore or delete it. Do not force the namespaces.",
}
TEAMS = [
    {"name": "shop", "namespaces": ["shop*"], "users": ["sam", "sid"]},
    {"name": "bank", "namespaces": ["bank"], "users": ["bea"]},
]


def namespace(name):
    return ObjectRef("v1", "Namespace", None, name, f"uid-{name}")


def unsent(name, type="webhook"):
    """A receiver for tests that read the outbox, and never empty it."""
    own = {"pagerduty": {"routing_key": "k" * 32}, "apprise": {"url": "json://127.0.0.1:1/"}}.get(type, {})
    return {"name": name, "type": type, "url": "http://127.0.0.1:1/"} | own


class World:
    def __init__(self, monkeypatch, settings, folder):
        self.ahead, self.settings, self.folder, world = timedelta(0), settings, folder, self

        class Clock(datetime):
            @classmethod
            def now(cls, tz=None):
                return datetime.now(tz) + world.ahead

        monkeypatch.setattr(timezone, "datetime", Clock)
        self.cluster = rows.cluster(heard=rows.ago(days=-1000))
        self.diagnosed(rows.ago(days=-1000))
        self.sweeper = Sweeper()
        self.configure(unsent("ops"))

    def configure(self, *receivers, teams=(), **alerts):
        path = self.folder / "limbo.yaml"
        path.write_text(yaml.safe_dump({"teams": list(teams), "alerts": {"receivers": list(receivers), **alerts}}))
        self.settings.LIMBO_CONFIG = str(path)
        runtime.forget()

    def stick(self, *refs, state=State.STUCK, **cause):
        """An incident that has lasted 25 minutes, and is critical in 35 more."""
        refs = refs or [rows.bucket("main")]
        Finding.objects.filter(uid__in=[ref.uid for ref in refs], cluster=self.cluster).delete()
        return rows.incident(*(rows.finding(self.cluster, ref, state, rows.cause(ref, **cause)) for ref in refs))

    def join(self, incident, ref):
        Membership.objects.create(incident=incident, finding=rows.finding(self.cluster, ref))
        Incident.objects.filter(id=incident.id).update(count=incident.members.count(), changed=timezone.now())

    def cure(self, incident):
        for finding in incident.findings.exclude(uid__in=Tombstone.objects.values("uid")):
            rows.tombstone(self.cluster, finding.diagnosis.object)
        self.leave(incident, State.RESOLVED)

    def leave(self, incident, state):
        """End the incident's cause, without deleting any object."""
        incident.findings.update(state=state, resolved=timezone.now() if state == State.RESOLVED else None)
        self._close(incident)

    def rediagnose(self, incident, **cause):
        """Keep the incident's objects stuck, with another cause."""
        self._close(incident)
        why = rows.cause(incident.lead.diagnosis.object, **cause)
        incident.findings.update(cause=why.code)
        successor = rows.incident(*incident.findings.all())
        changes = {"key": why.incident, "code": why.code, "cause_body": rows.encoded(why)}
        Incident.objects.filter(id=successor.id).update(**changes)
        return successor

    def _close(self, incident):
        incident.members.update(current=False)
        Incident.objects.filter(id=incident.id).update(state=State.RESOLVED, resolved=timezone.now())

    def set_cluster(self, **fields):
        Cluster.objects.filter(id=self.cluster.id).update(**fields)

    def diagnosed(self, when):
        Pass.objects.filter(cluster=self.cluster).update(finished=when)

    def skip(self, **length):
        self.ahead += timedelta(**length)

    def wait(self, **length):
        """Advance the clock, and evaluate alerts before and after."""
        self.sweeper.sweep()
        self.skip(**length)
        self.sweeper.sweep()
        lifecycle.release_pagers()
        keepalive.enqueue()

    def live(self, minutes):
        """Advance the clock in steps, and evaluate alerts at each."""
        for _ in range(minutes * 2):
            self.wait(seconds=30)

    def fire(self, *refs, **cause):
        incident = self.stick(*refs, **cause)
        self.wait(seconds=60)
        return incident

    def storm(self, count, prefix="s", namespace="shop", **cause):
        """Fire one alert for each of several objects."""
        names = [f"{prefix}{n}" for n in range(count)]
        incidents = [self.stick(rows.bucket(name, namespace), key=name, **cause) for name in names]
        self.wait(seconds=60)
        return incidents

    def resolve(self, incident):
        self.cure(incident)
        self.wait(seconds=60)

    def told(self, receiver="ops"):
        return [delivery.message for delivery in Delivery.objects.filter(receiver=receiver).order_by("id")]

    def events(self, receiver="ops"):
        return [message.event for message in self.told(receiver)]

    def accept(self):
        """Mark every message as accepted by its receiver."""
        Delivery.objects.filter(state="pending").update(state="sent", finished=timezone.now())

    def deliver(self):
        for thread in sender.dispatch():
            thread.join(120)
            assert not thread.is_alive()
