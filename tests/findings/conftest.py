from itertools import count

import msgspec
import pytest
from django.utils import timezone

from dashboard import runtime
from dashboard.findings.models import Pass
from dashboard.findings.reconcile import engines, reconciler, stored_cluster
from limbo import kinds
from limbo.diagnosis.core.dependencies import ObjectChange
from limbo.records import GroupKind
from tests.diagnosis import fake
from watcher.models import Cluster, Coverage
from watcher.store import inventory, revisions
from watcher.store.messages import Change

_stamps = count(1)


class Watched:
    """A fake cluster, stored as the watcher would store it, with a clock that tests can move."""

    def __init__(self, cluster):
        self.fake, self.row = cluster, Cluster.objects.create(name="fake", synced=True)
        self._stored, self._hidden = {}, None

    def store(self, *touched):
        """`touched` has the records whose status has changed, and the kinds of which any object may have.

        An ObjectChange in it stands for an event about that object.
        """
        live, before = self.fake.live, self._stored
        pairs = [(before.get(uid), live.get(uid)) for uid in live | before if before.get(uid) != live.get(uid)]
        now = self.fake.now
        inventory.apply(
            self.row.pk,
            [Change((new or old).group_kind, (new or old).uid, new or old, now, True, not new) for old, new in pairs],
        )
        changed = {}
        revisions.merge(changed, (((new or old).group_kind, [ObjectChange.between(old, new)]) for old, new in pairs))
        for one in touched:
            if isinstance(one, GroupKind):
                revisions.merge(changed, [(one, None)])
            elif isinstance(one, ObjectChange):
                revisions.merge(changed, [(kinds.EVENT, [one])])
            else:
                revisions.merge(changed, [(one.group_kind, [ObjectChange.of_status(one)])])
        if self._hidden != self.fake.hidden:
            whole = self.fake.served if self._hidden is None else self.fake.hidden ^ self._hidden
            revisions.merge(changed, ((kind, None) for kind in ("?", *whole)))
            for kind, resource in self.fake.served.items():
                state = "forbidden" if kind in self.fake.hidden else "watching"
                values = {**kind._asdict(), "state": state, "served_as": msgspec.to_builtins(resource)}
                Coverage.objects.update_or_create(values, cluster=self.row, name=resource.name)
        self._stored, self._hidden = dict(live), set(self.fake.hidden)
        revisions.record(self.row.pk, self.row.stamps, stamp := next(_stamps), changed)
        self.row.stamps |= dict.fromkeys(changed, stamp)
        self.row.heard = timezone.now()
        self.row.clock_offset = (self.fake.now - timezone.now()).total_seconds()
        self.row.save()

    @property
    def needed(self):
        return reconciler.needed(self.row, Pass.objects.filter(cluster=self.row).first())

    def settle(self, *touched):
        """Store the changes, and run the reconciler without pauses until it has no more work."""
        self.store(*touched)
        for _ in range(6):
            Pass.objects.update(rest_until=timezone.now(), search_rest_until=timezone.now(), awaited_rest_until=None)
            if not self.needed:
                return
            reconciler.run(self.row.pk)
        raise AssertionError("the reconciler never finishes")


@pytest.fixture
def cluster():
    return fake.FakeCluster()


@pytest.fixture
def watched(db, cluster, monkeypatch):
    monkeypatch.setattr(stored_cluster.StoredCluster, "upstream", cluster)
    monkeypatch.setattr(runtime, "config", lambda: fake.CONFIG)
    monkeypatch.setattr(reconciler.findings_changed, "receivers", [])
    monkeypatch.setattr(engines, "idle", {})
    monkeypatch.setattr(stored_cluster, "_covered", {})
    return Watched(cluster)
