"""Measures what a very large cluster and a large fleet cost, on SQLite and scaled out. These rows have no targets."""

from __future__ import annotations

import statistics
import time

from bench.mock import scenarios
from bench.mock.client import Mock
from bench.report import say
from bench.run.deployment import Deployment, deploy
from bench.run.overhead import SWEEP_SECONDS
from bench.run.testbed import MB, Row, Testbed, check

LARGE_OBJECTS, LARGE_STUCK = 1_000_000, 500
CLUSTERS, OBJECTS_EACH, STUCK_EACH = 100, 10_000, 20
IDLE_SECONDS, NEW_STUCK = 30, 5  # discovery and the reconciler's heartbeat both repeat every 30 s
LONGEST_START, MOST_MEGABYTES = 1200, 4_000


def large(testbed: Testbed, *, scaled_out: bool) -> list[Row]:
    objects = testbed.scaled(LARGE_OBJECTS, 100)
    with Mock(objects, kinds=testbed.scaled(100)) as mock:
        return _measure(testbed, f"{objects:,} objects", mock, testbed.scaled(LARGE_STUCK), scaled_out)


def fleet(testbed: Testbed, *, scaled_out: bool) -> list[Row]:
    with Mock(OBJECTS_EACH, clusters=testbed.scaled(CLUSTERS, 2)) as mock:
        return _measure(testbed, f"{mock.clusters} clusters", mock, STUCK_EACH, scaled_out)


def _measure(testbed: Testbed, size: str, mock: Mock, stuck_each: int, scaled_out: bool) -> list[Row]:
    name = f"{size} on {'PostgreSQL' if scaled_out else 'SQLite'}"
    mock.play(scenarios.storm)(stuck_each)
    with deploy(mock, scaled_out=scaled_out, most_megabytes=MOST_MEGABYTES) as limbo:
        limbo.until("finding for every object", lambda: limbo.stuck() == stuck_each * mock.clusters, LONGEST_START, 0.5)
        start, start_cpu = time.monotonic() - limbo.started, limbo.cpu()
        say(f"Every finding is stored after {start:.0f} s")
        limbo.until("fresh state of every cluster", limbo.fresh, poll=1)
        stored, objects = limbo.count("watcher_item"), mock.counts()["objects"]
        check(stored == objects, f"Limbo has stored {stored:,} objects of {objects:,}")
        limbo.settle(10)
        before = mock.counts()
        idle = limbo.load(testbed.scaled(IDLE_SECONDS, 3))
        delays = [_time_to_finding(mock, limbo, n) for n in range(NEW_STUCK)]
        sweep = _sweep(limbo, idle)
        memory, peak, disk = limbo.megabytes(), limbo.megabytes("VmHWM"), limbo.database_bytes() / MB
        check(limbo.fresh() and len(limbo.clusters()) == mock.clusters, "A cluster is missing, or no longer fresh")
        check(not (dropped := (mock.counts() - before)["dropped"]), f"Limbo dropped {dropped:,} watches")
    testbed.notes.append(
        f"{name}: the start took {start_cpu:.0f} s of Limbo's CPU, and the peak was {peak:,.0f} MB."
        f" Idle is {idle:.1f}% of a core, and {sweep:.1f} s of CPU for a sweep every 5 minutes."
        f" The slowest of {NEW_STUCK} new findings took {max(delays):.1f} s."
    )
    figures = {
        "from an empty database to every finding": f"{start:.0f} s",
        "resident": f"{memory:,.0f} MB",
        "database": f"{disk:,.0f} MB",
        "idle": f"{idle + 100 * sweep / SWEEP_SECONDS:.1f}% of a core",
        "a new finding": f"{statistics.median(delays):.2f} s",
    }
    return [Row(f"{name}, {what}", figure, "", "", "", met=True) for what, figure in figures.items()]


def _time_to_finding(mock: Mock, limbo: Deployment, number: int) -> float:
    name, began = f"new-{number}", time.monotonic()
    mock.play(scenarios.stuck_pod, f"c{number % mock.clusters}")(name)
    limbo.until("finding for a new stuck pod", lambda: limbo.cause_of(name), poll=0.02)
    seconds = time.monotonic() - began
    time.sleep(1)
    return seconds


def _sweep(limbo: Deployment, idle: float) -> float:
    """Start every cluster's next full sweep now. Return the CPU seconds that they take beyond the idle load."""
    past, began, cpu = "2000-01-01 00:00:00", time.monotonic(), limbo.cpu()
    # The new fence stops a running reconcile from overwriting the time.
    limbo.sql(f"UPDATE findings_pass SET sweep_at = '{past}', fence = fence + 1, lease_expires = NULL RETURNING 1")
    limbo.until("sweep", lambda: not limbo.count(f"findings_pass WHERE sweep_at = '{past}'"), 300)
    return max(0, limbo.cpu() - cpu - idle / 100 * (time.monotonic() - began))
