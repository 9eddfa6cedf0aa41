"""What a scrape costs with a long history. Not collected by default: `pytest -s tests/alerts/bench_metrics.py`."""

import random
import statistics
import time

from django.utils import timezone

from dashboard.alerts import tallies
from tests.alerts.test_metrics import total
from tests.ui import rows
from watcher.models import Event

DELETIONS = 500_000


def seconds(function):
    began = time.process_time()
    function()
    return time.process_time() - began


def test_a_scrape_with_half_a_million_past_deletions(world, client, settings):
    settings.LIMBO_METRICS_TOKEN, chance, now = "scraper", random.Random(0), timezone.now()

    def scrape():
        return client.get("/metrics", headers={"Authorization": "Bearer scraper"}).text

    def deletion(n):
        both = {"cluster": world.cluster, "uid": str(n), "kind": f"Kind{n % 80}", "at": now}
        took = chance.lognormvariate(2, 2)
        yield Event(type="released", finalizer=f"example.com/{n % 80}", seconds=took, **both)
        yield Event(type="gone", seconds=took, **both)

    for start in range(0, DELETIONS, 10_000):
        Event.objects.bulk_create(event for n in range(start, start + 10_000) for event in deletion(n))
    world.fire(*(rows.bucket(str(n)) for n in range(5000)))

    print(f"\nscrape before any fold: {seconds(scrape):.2f} CPU s")
    print(f"folding it all: {seconds(tallies.fold) + seconds(tallies.fold):.2f} CPU s")
    print(f"scrape, median of 9: {statistics.median(seconds(scrape) for _ in range(9)) * 1000:.0f} CPU ms")
    print(f"series: {sum(not line.startswith('#') for line in scrape().splitlines())}")
    assert total(scrape(), "deletion_duration_seconds_count") == DELETIONS
