"""Measures Limbo's CPU time and database writes while nothing is being deleted."""

from __future__ import annotations

import contextlib
import json
import time
from collections import defaultdict
from datetime import timedelta
from itertools import pairwise

from bench.audit_log import Request
from bench.report import say
from bench.run.memory import megabytes
from bench.run.population import in_parallel
from bench.run.testbed import Row, Testbed, cpu_percent, cpu_seconds
from dashboard.sandbox.kube import until
from limbo.kube import listwatch

UPDATES, CRDS = 3_000, 500
IDLE_SECONDS = 60  # the API server sends each watch a bookmark once a minute
SWEEP_SECONDS = 300  # how often everything is diagnosed again, changed or not
# A younger deletion has its events and logs read between sweeps too, so the load would depend on the rows run before.
SETTLED_SECONDS = 2 * SWEEP_SECONDS
MOST_CPU = 2  # per cent of a core
REFUSED_WITHIN = timedelta(seconds=10)
_TABLES = ("watcher_item", "watcher_tombstone", "watcher_event")
_TRIGGERS = {
    f"bench_{table}_{verb}": f"{verb} ON {table}" for table in _TABLES for verb in ("insert", "update", "delete")
}


def status(testbed: Testbed) -> list[Row]:
    """Count database writes during status updates. A final label change, on the same watch, must be the only write."""
    kube, pods, pid = testbed.kube, testbed.population.pods[: testbed.scaled(UPDATES)], testbed.limbo.process.pid
    testbed.sql("CREATE TABLE bench_writes (what)")
    for name, event in _TRIGGERS.items():
        testbed.sql(f"CREATE TRIGGER {name} AFTER {event} BEGIN INSERT INTO bench_writes VALUES ('{name}'); END")
    began, cpu = time.monotonic(), cpu_seconds(pid)
    in_parallel(lambda pod: kube.merge(pod, {"status": {"message": "Only the status has changed."}}, "/status"), pods)
    uid = kube.merge(pods[0], {"metadata": {"labels": {"last": "true"}}})["metadata"]["uid"]
    body = "SELECT body FROM watcher_item WHERE cluster_id = 1 AND uid = ?"
    until("stored label", lambda: "last" in json.loads(testbed.scalar(body, uid))["labels"])
    seconds, cpu = time.monotonic() - began, cpu_seconds(pid) - cpu
    writes = testbed.scalar("SELECT count(*) FROM bench_writes") - 1
    for name in _TRIGGERS:
        testbed.sql(f"DROP TRIGGER {name}")
    testbed.notes.append(f"{len(pods):,} status updates in {seconds:.1f} s cost Limbo {cpu:.1f} s of CPU.")
    return [Row(f"Inventory writes for {len(pods):,} status updates", str(writes), "", "", "none", writes == 0)]


def idle(testbed: Testbed) -> list[Row]:
    count, pid = testbed.scaled(CRDS), testbed.limbo.process.pid
    say(f"Adding CRDs until there are {count}")
    testbed.population.define(count)
    watched = "SELECT count(*) FROM watcher_coverage WHERE state = 'watching' AND kind LIKE 'Thing%x'"
    until("watch of every kind", lambda: testbed.scalar(watched) == count, 300)
    testbed.wait_until_idle(10)
    age, settled = int(time.monotonic() - testbed.population.grown), testbed.scaled(SETTLED_SECONDS)
    if age < settled:
        say(f"Waiting until every deletion is {settled} s old")
        recent = cpu_percent([pid], settled - age)
        testbed.notes.append(
            f"While the newest deletion was {age} to {settled} s old, Limbo took {recent:.1f}% of a core."
        )
    sweep = _sweep(testbed)
    say("Idling")
    began, seconds = time.time(), testbed.scaled(IDLE_SECONDS, 10)
    between = cpu_percent([pid], seconds)
    share = between + 100 * sweep / SWEEP_SECONDS
    requests = sum(request.at.timestamp() > began for request in testbed.audit_log.requests())
    if (state := testbed.limbo.items("/clusters")[0]["state"]) != "fresh":
        raise AssertionError(f"Limbo was idle because the cluster is {state}")
    stuck = testbed.scalar("SELECT count(*) FROM findings_finding WHERE state = 'stuck'")
    testbed.notes.append(
        f"Idle for {seconds} s with {stuck:,} stuck findings: {megabytes(pid):.0f} MB, and {requests} API requests."
    )
    testbed.notes.append(f"That is {between:.1f}% of a core, and {sweep:.1f} s of CPU for a sweep every 5 minutes.")
    relists, minutes = _relists(testbed, count), (time.time() - testbed.started) / 60
    return [
        Row(f"Idle with {count} CRDs", f"{share:.1f}% of a core", "", "", f"under {MOST_CPU}%", share < MOST_CPU),
        Row(f"Relists without a 410 in {minutes:.0f} minutes", str(relists), "", "", "none", relists == 0),
    ]


def _sweep(testbed: Testbed) -> float:
    """Start the next full sweep now and return its CPU seconds. A short sample would overweight it or miss it."""
    past, cpu = "2000-01-01 00:00:00", cpu_seconds(testbed.limbo.process.pid)
    due = "UPDATE findings_pass SET sweep_at = ? WHERE lease_expires IS NULL RETURNING 1"
    until("pause between reconciles", lambda: testbed.sql(due, past))
    until("sweep", lambda: testbed.scalar("SELECT sweep_at FROM findings_pass") != past)
    return cpu_seconds(testbed.limbo.process.pid) - cpu


def _relists(testbed: Testbed, kinds: int) -> int:
    """Return how often the watcher listed a kind again without a 410, according to the audit log."""
    histories = defaultdict[str, list[Request]](list)
    for request in sorted(testbed.audit_log.requests(), key=lambda request: request.at):
        if request.at.timestamp() > testbed.started and (request.verb == "watch" or _is_first_page(request)):
            histories[request.resource].append(request)
    if (listed := sum(_is_first_page(history[0]) for history in histories.values())) < kinds:
        raise AssertionError(f"The API server logged first lists of only {listed} kinds")
    unexplained = 0
    for resource, history in histories.items():
        for before, request in pairwise(history):
            if not _is_first_page(request):
                continue
            expired = _got_410(testbed, before, request)
            unexplained += not expired
            timeline = ", ".join(
                f"{each.verb} {each.status} at {(each.at - history[0].at).total_seconds():.1f} s"
                for each in history[:8]
            )
            testbed.notes.append(f"{resource} was listed again{' after a 410' if expired else ''}: {timeline}.")
    return unexplained


def _is_first_page(request: Request) -> bool:
    # The page size distinguishes the watcher's lists from the probe's and from the reads of a diagnosis.
    paged = request.query.get("limit") == str(listwatch.PAGE) and "continue" not in request.query
    return (request.verb, request.status) == ("list", 200) and paged


def _got_410(testbed: Testbed, watch: Request, relist: Request) -> bool:
    """Return True if the API server refused the watch's resourceVersion as too old.

    It sends that 410 as an event of a response whose status is 200, so the audit log lacks it, and the watch is
    repeated. A watch that lasted does not count, because its resourceVersion may have expired only since.
    """
    if watch.verb != "watch" or relist.at - watch.at > REFUSED_WITHIN:
        return False
    plural, _, group = watch.resource.partition(".")
    root = "/api/v1"
    if group:
        root = "/apis/" + testbed.kube.call("GET", f"/apis/{group}")["preferredVersion"]["groupVersion"]
    since = watch.query["resourceVersion"]
    with contextlib.suppress(json.JSONDecodeError):  # several events, so the watch was accepted
        event = testbed.kube.call("GET", f"{root}/{plural}", watch="true", resourceVersion=since, timeoutSeconds=1)
        return event.get("type") == "ERROR" and event["object"]["code"] == 410
    return False
