import random

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from limbo import kinds
from limbo.records import HELM_RELEASE, APIResource, GroupKind, OwnerReference
from tests.watcher.sightings import BORN, BUCKET, Feed, after, record
from watcher.models import COVERAGE, Cluster, Coverage, Event, Item, Tombstone
from watcher.signals import cluster_changed
from watcher.store import lease, queue
from watcher.store.ingest import ingest
from watcher.store.messages import CoverageUpdate, KindRemoved

pytestmark = pytest.mark.django_db

NAME = "buckets.example.com"
BUCKETS = APIResource("example.com", "v1", "Bucket", "buckets", True)
DEFINITION = record(NAME, api_version="apiextensions.k8s.io/v1", kind=kinds.CRD.kind, namespace=None)


@pytest.fixture
def feed():
    return Feed()


@pytest.fixture
def prompts():
    heard = []

    def hear(cluster_id, **_):
        heard.append(cluster_id)

    cluster_changed.connect(hear)
    yield heard
    cluster_changed.disconnect(hear)


def cover(feed, state, resource=BUCKETS):
    feed.write_queue.cover(
        CoverageUpdate(resource.name, resource.group_kind, state, resource), after_rows=state == "watching"
    )


def retire(feed):
    feed.write_queue.cover(KindRemoved(NAME, BUCKET, BORN), after_rows=True)
    feed.flush()


def test_a_row_has_the_columns_that_are_searched(feed):
    owners = (OwnerReference("v1", "ConfigMap", "a", "first"), OwnerReference("v1", "ConfigMap", "b", "second"))
    obj = record(owners=owners, finalizers=("a", "b"), deletion_timestamp=after(1), annotations={HELM_RELEASE: "web"})
    feed.saw(obj)
    feed.flush()

    row = Item.objects.get(deleting=True, more_owners=True, finalizers__contains=" b ", requested=after(1))
    assert (row.group, row.kind, row.namespace, row.name) == ("example.com", "Bucket", "shop", "main")
    assert (row.owner, row.mark, row.record) == ("first", "helm:/web", obj)


def test_a_batch_takes_the_same_few_statements_however_large(feed):
    feed.listed(*(record(f"b{n}", deletion_timestamp=after(1)) for n in range(400)))
    with CaptureQueriesContext(connection) as queries:
        feed.write()

    assert (Item.objects.count(), Event.objects.count()) == (400, 400)
    assert len(queries) <= 10


def test_many_small_kinds_share_their_statements(feed):
    for n in range(50):
        resource = APIResource("example.com", "v1", f"Kind{n}", f"kind{n}s", True)
        feed.listed(record(f"b{n}", kind=resource.kind), kind=resource.group_kind)
        cover(feed, "watching", resource)
    with CaptureQueriesContext(connection) as queries:
        feed.write()

    assert (Item.objects.count(), Coverage.objects.filter(state="watching").count()) == (50, 50)
    assert len(queries) <= 12


def test_coverage_keeps_its_time_until_its_state_changes(feed):
    times = []
    for state in ("syncing", "syncing", "watching"):
        cover(feed, state)
        feed.flush()
        times.append(Coverage.objects.get().since)

    assert times[0] == times[1] < times[2]
    assert Coverage.objects.get().resource == BUCKETS


def test_a_change_of_status_moves_the_stamp_and_writes_no_row(feed, prompts):
    feed.saw(record())
    feed.flush()
    before = feed.cluster.stamps[str(BUCKET)]
    feed.saw(record())
    with CaptureQueriesContext(connection) as queries:
        feed.flush()

    assert feed.cluster.stamps[str(BUCKET)] != before
    assert not [query for query in queries if "watcher_item" in query["sql"]]
    assert prompts == [feed.cluster.pk] * 2


def test_changes_of_status_are_gathered_and_none_is_forgotten(feed, monkeypatch):
    monkeypatch.setattr(queue, "TOUCH_EVERY", 3600)
    feed.write_queue.touch(BUCKET)
    assert feed.write().touched == {BUCKET: None}

    feed.write_queue.touch(BUCKET)

    assert feed.write() is None
    assert 0 < feed.write_queue.due_in() <= 3600


def test_coverage_has_a_stamp_that_objects_do_not_move(feed):
    def stamp():
        feed.flush()
        return feed.cluster.stamps[str(COVERAGE)]

    cover(feed, "watching")
    first = stamp()
    feed.saw(record())
    assert stamp() == first

    retire(feed)
    second = stamp()
    feed.saw(DEFINITION, gone=True)
    assert len({first, second, stamp()}) == 3


def test_a_heartbeat_prompts_nobody_unless_it_changes_freshness(feed, prompts):
    for _ in range(2):
        feed.write_queue.status(heard=after(10**9))
        feed.flush()

    assert prompts == [feed.cluster.pk]


def test_a_live_deletion_overtakes_a_list_whose_older_row_does_not_bring_it_back(feed):
    feed.listed(*(record(f"b{n}") for n in range(50)))
    feed.saw(record("b49"), gone=True)

    feed.write(2)
    assert (Tombstone.objects.get().name, Item.objects.count()) == ("b49", 0)

    feed.flush()
    assert (Tombstone.objects.get().name, Item.objects.count()) == ("b49", 49)


def test_a_kind_is_watching_and_the_cluster_synced_only_after_their_rows(feed):
    cover(feed, "syncing")
    feed.listed(*(record(f"b{n}") for n in range(5)))
    cover(feed, "watching")
    feed.write_queue.status(synced=True)

    while feed.write(1):
        claimed = Coverage.objects.filter(state="watching").exists() or Cluster.objects.get().synced
        assert not claimed or Item.objects.count() == 5
    assert (Coverage.objects.get().state, Cluster.objects.get().synced) == ("watching", True)


def test_a_failure_cancels_the_claims_that_still_wait(feed):
    cover(feed, "watching")
    feed.write_queue.status(synced=True)
    cover(feed, "failing")
    feed.write_queue.status(synced=False)
    feed.flush()

    assert (Coverage.objects.get().state, feed.cluster.synced) == ("failing", False)


def test_a_list_that_breaks_off_buries_nothing(feed):
    feed.listed(record("a"), record("b"))
    feed.digest_store(BUCKET).begin_list()
    feed.digest_store(BUCKET).listed([record("a")])
    feed.flush()

    assert (Item.objects.count(), Tombstone.objects.count()) == (2, 0)


@pytest.mark.parametrize(
    "odd", ["a\0b", "\\u0000 %s ' \" \\", "𝄞é\u202e" * 400, random.Random(0).randbytes(4000).hex()], ids=range(4)
)
def test_odd_text_is_kept_whole_and_spoils_no_batch(feed, odd):
    fields = {"uid": odd, "namespace": odd, "kind": odd, "finalizers": (odd,), "deletion_timestamp": after(1)}
    obj = record(odd, owners=(OwnerReference("v1", odd, odd, odd),), annotations={HELM_RELEASE: odd}, **fields)
    resource = APIResource(odd, "v1", odd, odd, True)
    feed.saw(obj)
    feed.saw(record("plain"))
    feed.write_queue.cover(
        CoverageUpdate(resource.name, resource.group_kind, "failing", resource, odd), after_rows=False
    )
    feed.flush()
    assert {row.record.name for row in Item.objects.all()} == {odd, "plain"}
    assert Coverage.objects.get().resource.version == "v1"

    feed.saw(obj, gone=True)
    feed.flush()
    assert (Tombstone.objects.get().record, Item.objects.count()) == (obj, 1)


@pytest.mark.parametrize("order", [1, -1])
def test_an_object_that_two_apis_show_is_kept_as_the_built_in_kind(feed, order):
    space = record(api_version="v1", kind="Namespace", namespace=None)
    project = record(api_version="project.openshift.io/v1", kind="Project", namespace=None)
    for obj in (space, project)[::order]:
        feed.saw(obj)
        feed.flush()
    assert Item.objects.get().kind == "Namespace"

    for obj in (space, project)[::order]:
        feed.saw(obj, gone=True)
        feed.flush()
    assert (Tombstone.objects.get().kind, Item.objects.count()) == ("Namespace", 0)


def test_clusters_with_the_same_uids_stay_apart(feed):
    copy = Feed("copy")
    for each in (feed, copy):
        each.saw(record())
        each.flush()
    copy.saw(record(), gone=True)
    copy.flush()

    assert (Item.objects.get().cluster, Tombstone.objects.get().cluster) == (feed.cluster, copy.cluster)


def test_a_watcher_that_lost_its_lease_writes_nothing(feed):
    feed.saw(record())
    Cluster.objects.update(fence=1)

    with pytest.raises(lease.Lost):
        feed.write()
    assert not Item.objects.exists()


def test_a_batch_whose_commit_went_unconfirmed_is_not_applied_twice(feed):
    feed.saw(record())
    feed.saw(record(finalizers=("late",)))
    ingest(feed.write_queue, feed.write())

    assert feed.events("type") == [("added",)]


def test_a_database_that_lost_commits_is_noticed(feed):
    feed.saw(record("a"))
    feed.flush()
    earlier = feed.cluster.stamps
    feed.saw(record("b"))
    feed.flush()
    Cluster.objects.update(stamps=earlier)
    feed.saw(record("c"))

    with pytest.raises(lease.Lost):
        feed.write()


def test_a_kind_that_leaves_with_objects_is_unserved_until_its_definition_goes_too(feed):
    cover(feed, "syncing")
    feed.saw(DEFINITION)
    feed.saw(record())
    retire(feed)
    assert (Coverage.objects.get().state, Coverage.objects.get().resource) == ("unserved", None)

    feed.saw(DEFINITION, gone=True)
    feed.flush()
    assert (Coverage.objects.count(), Tombstone.objects.get(kind="Bucket").witnessed) == (0, False)


def test_what_a_finalizer_may_have_kept_outlives_its_definition(feed):
    cover(feed, "syncing")
    feed.saw(record(finalizers=("a",)))
    feed.saw(DEFINITION, gone=True)
    retire(feed)

    assert (Coverage.objects.get().state, Item.objects.count()) == ("unserved", 1)


def test_a_kind_that_becomes_excluded_loses_its_rows_without_tombstones(feed):
    feed.saw(record())
    cover(feed, "excluded")
    feed.flush()

    assert (Item.objects.count(), Tombstone.objects.count()) == (0, 0)


@pytest.mark.parametrize(("kind", "plural"), [("Pail", "buckets"), ("Bucket", "pails")])
def test_a_kind_that_is_defined_anew_under_another_name_has_one_row(feed, kind, plural):
    cover(feed, "watching")
    feed.flush()
    cover(feed, "syncing", APIResource("example.com", "v1", kind, plural, True))
    feed.flush()

    assert [(row.group_kind, row.name) for row in Coverage.objects.all()] == [
        (GroupKind("example.com", kind), f"{plural}.example.com")
    ]
