import pytest
from django.utils import timezone

from tests.watcher.sightings import BUCKET, Feed, after, record
from watcher.models import STALE_AFTER, Cluster
from watcher.store import heartbeats

pytestmark = pytest.mark.django_db


@pytest.fixture
def feeds():
    feeds = [Feed("edge"), Feed("prod")]
    for feed in feeds:
        feed.saw(record())
        feed.write_queue.status(heard=timezone.now(), clock_offset=0.0)
        feed.flush()
    return feeds


def probed(*feeds):
    for number, feed in enumerate(feeds):
        feed.write_queue.status(heard=after(10**9 + number), clock_offset=number + 0.5)
    return {feed.write_queue: heartbeats.of(feed.write_queue.take()) for feed in feeds}


def test_the_heartbeats_of_all_clusters_are_one_statement(feeds, django_assert_num_queries):
    with django_assert_num_queries(1):
        assert heartbeats.write(probed(*feeds))

    stored = Cluster.objects.order_by("name").values_list("heard", "clock_offset")
    assert list(stored) == [(after(10**9), 0.5), (after(10**9 + 1), 1.5)]


@pytest.mark.parametrize("fault", [{"fence": 1}, {"stamps": {}}, {"heard": timezone.now() - STALE_AFTER}])
def test_a_lost_lease_a_lost_commit_and_staleness_are_left_to_ingest(feeds, fault):
    Cluster.objects.filter(name="prod").update(**fault)

    assert not heartbeats.write(probed(*feeds))
    assert Cluster.objects.get(name="prod").clock_offset == 0


def test_a_batch_with_anything_else_is_no_heartbeat(feeds):
    feeds[0].write_queue.touch(BUCKET)
    feeds[1].saw(record("other"))

    assert list(probed(*feeds).values()) == [None, None]
