"""Made-up objects, and the watcher's own path from a sighting of them to the database."""

from datetime import UTC, datetime, timedelta

from watcher.backlog import Backlog
from watcher.ingest import ingest
from watcher.inventory import digests
from watcher.mirror import Mirror
from watcher.models import Cluster, Event
from watcher.records import Kind, Record

BORN = datetime(2026, 3, 1, 12, tzinfo=UTC)
BUCKET = Kind("example.com", "Bucket")


def after(seconds):
    return BORN + timedelta(seconds=seconds)


def record(name="main", **fields):
    plain = {"uid": name, "api_version": "example.com/v1", "kind": "Bucket", "namespace": "shop", "created": BORN}
    return Record(name=name, **plain | fields)


class Feed:
    def __init__(self, name="prod"):
        self.cluster = Cluster.objects.create(name=name)
        self.backlog = Backlog(self.cluster.pk, 0, lambda: None)
        self.now, self._mirrors = BORN, {}

    def mirror(self, kind):
        if kind not in self._mirrors:
            self._mirrors[kind] = Mirror(kind, digests(self.cluster.pk, kind), self.backlog, lambda: self.now)
        return self._mirrors[kind]

    def restart(self):
        self.flush()
        self._mirrors = {}

    def saw(self, obj, at=None, gone=False):
        self.now = self.now if at is None else after(at)
        self.mirror(obj.key).saw(obj, gone=gone)

    def listed(self, *objects, kind=BUCKET, at=None):
        self.now = self.now if at is None else after(at)
        mirror = self.mirror(kind)
        mirror.begin_list()
        mirror.listed(objects)
        mirror.end_list()

    def write(self, size=500):
        if batch := self.backlog.take(size):
            ingest(self.backlog, batch)
        return batch

    def flush(self):
        while self.write():
            pass
        self.cluster.refresh_from_db()

    def events(self, *columns):
        self.flush()
        return list(Event.objects.filter(cluster=self.cluster).order_by("pk").values_list(*columns))
