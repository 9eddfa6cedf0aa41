"""Measures `limbo up` on a mock cluster where thousands of objects become stuck, or the API server is overloaded."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections import Counter
from collections.abc import Iterator

from bench.mock import scenarios
from bench.mock.client import Mock
from bench.mock.kinds import Json
from bench.run.deployment import Deployment, deploy
from bench.run.testbed import Row, Testbed, at_most, check

CALM_OBJECTS = 10_000
BACKLOG, LATENCY, MOST_READS, FOUND_WITHIN = 4_000, 0.05, 200, 5
UPDATED_AMONG = 2_000
INCIDENTS, MOST_CPU_SECONDS, FLOOD_LIMIT = 2_000, 30, 10
CROWD = 20_000
SAMPLE_SECONDS, MOST_POINTS = 15, 3  # points are per cent of a core
QUEUE_SECONDS, OVERLOAD_SECONDS = 8, 24  # long enough for two probes in a row to time out
_STALE_ALERTS = "alerts_alert WHERE type = 'stale-cluster'"


def backlog(testbed: Testbed) -> list[Row]:
    # A smaller storm is diagnosed before a backlog can be seen.
    count = testbed.scaled(BACKLOG, 1_000)
    with _mock(testbed) as mock, _calm(mock, {"alerts": {"blind_after": "10s"}}) as limbo:
        limbo.until(
            "end of the first stale-cluster alert", lambda: not limbo.count(f"{_STALE_ALERTS} AND ended IS NULL")
        )
        mock.delay(latency=LATENCY)
        before, alerts_before = mock.counts(), limbo.count(_STALE_ALERTS)
        seen: list[Json] = []
        alerts = [0]

        def observe() -> int:
            seen.extend(limbo.clusters())
            alerts.append(limbo.count(_STALE_ALERTS) - alerts_before)
            return limbo.stuck()

        began = time.monotonic()
        mock.play(scenarios.storm)(count)
        limbo.until("stored storm", lambda: limbo.count("watcher_item WHERE deleting") >= count // 2, poll=0.02)
        mock.play(scenarios.stuck_pod)("other")
        appeared = time.monotonic()
        waiting = count - observe()
        check(waiting > 0, "The storm was diagnosed before the other object appeared")
        cause = limbo.until("finding for the other object", lambda: (observe(), limbo.cause_of("other"))[1], 300)
        found = time.monotonic() - appeared
        limbo.until("finding for every object", lambda: observe() == count + 1, 300, poll=0.5)
        seconds = time.monotonic() - began
        limbo.settle()
        observe()
        check(cause != limbo.cause_of("stuck-0"), f"The other object has the storm's cause, {cause}")
        reads = _reads(mock.counts() - before)
    states, shown = sorted({each["state"] for each in seen}), [each.get("backlog", 0) for each in seen]
    testbed.notes.append(
        f"{count:,} stuck objects had their findings in {seconds:.1f} s. Another appeared while {waiting:,} waited."
    )
    return [
        Row(f"API reads for {count:,} stuck objects", f"{reads:,}", "", "", f"under {MOST_READS}", reads < MOST_READS),
        Row(
            "Another object's finding meanwhile",
            f"{found:.1f} s",
            "",
            "",
            f"in {FOUND_WITHIN} s",
            found <= FOUND_WITHIN,
        ),
        Row(
            "The cluster's status meanwhile",
            f"{' and '.join(states)}; backlog {max(shown):,}, then {shown[-1]:,}; {max(alerts)} stale-cluster alerts",
            "",
            "",
            "fresh; a backlog, then 0; no alert",
            states == ["fresh"] and max(shown) > 0 and shown[-1] == 0 and not max(alerts),
        ),
    ]


def updates(testbed: Testbed) -> list[Row]:
    count, seconds = testbed.scaled(UPDATED_AMONG), testbed.scaled(SAMPLE_SECONDS, 3)
    with _mock(testbed) as mock:
        touch = mock.play(scenarios.touch)
        touch()
        mock.play(scenarios.storm)(count)
        with _calm(mock, stuck=count) as limbo:
            idle, before = limbo.load(seconds), mock.counts()
            busy, reads = limbo.load(seconds, touch), _reads(mock.counts() - before)
            # This arrives on the same watch, so it also shows that the updates were received.
            mock.play(scenarios.complain)(message := "cannot delete: the quota is exhausted")
            quoted = f"findings_finding WHERE name = 'stuck-0' AND body LIKE '%{message}%'"
            limbo.until("finding that quotes a stuck object's new status", lambda: limbo.count(quoted), 60)
    what = f"with {count:,} stuck, and a healthy one updated each second"
    return [
        Row(f"API reads {what}", f"{reads:,}", "", "", "none", reads == 0),
        _within_points(f"CPU {what}", busy, idle, "idle"),
    ]


def incidents(testbed: Testbed) -> list[Row]:
    count = testbed.scaled(INCIDENTS, 2 * FLOOD_LIMIT)
    with _mock(testbed) as mock:
        receivers = [
            {"name": "hook", "type": "webhook", "url": f"http://{mock.receiver('hook')}"},
            {"name": "chat", "type": "apprise", "url": f"json://{mock.receiver('chat')}"},
        ]
        with _calm(mock, {"alerts": {"receivers": receivers}}) as limbo:
            began, cpu = time.monotonic(), limbo.cpu()
            mock.play(scenarios.storm)(count, incidents=count)
            sent = "alerts_delivery WHERE receiver = 'hook' AND state = 'sent'"
            with contextlib.suppress(TimeoutError):  # the row reports how many arrived
                limbo.until("delivery of every alert", lambda: limbo.count(sent) >= count, poll=0.5)
            seconds = time.monotonic() - began
            with contextlib.suppress(TimeoutError):
                limbo.until("summary", lambda: any(map(_is_summary, mock.alerts("chat"))), 70, poll=0.5)
            limbo.load(2)  # a second summary, or an alert past the limit, would follow within this time
            cpu = limbo.cpu() - cpu
            opened = {row[0] for row in limbo.sql("SELECT id FROM findings_incident WHERE state = 'stuck'")}
            check(len(opened) == count, f"Limbo opened {len(opened)} incidents of {count}")
        delivered = len(
            opened & {alert["incident"]["id"] for alert in mock.alerts("hook") if alert["event"] == "firing"}
        )
        chat = Counter(map(_is_summary, mock.alerts("chat")))
    return [
        Row(
            f"CPU for {count:,} incidents",
            f"{cpu:.1f} s",
            "",
            "",
            f"under {MOST_CPU_SECONDS} s",
            cpu < MOST_CPU_SECONDS,
        ),
        Row("Their alerts at a webhook", f"{delivered:,} in {seconds:.0f} s", "", "", "all", delivered == count),
        Row(
            "Their messages in a chat",
            f"{chat[False]:,} alerts and {chat[True]} summary",
            "",
            "",
            f"at most {FLOOD_LIMIT}, and 1 summary",
            0 < chat[False] <= FLOOD_LIMIT and chat[True] == 1,
        ),
    ]


def crowd(testbed: Testbed) -> list[Row]:
    count, seconds = testbed.scaled(CROWD), testbed.scaled(SAMPLE_SECONDS, 3)
    with _mock(testbed) as mock, _calm(mock) as limbo:
        steps = itertools.count()

        def churn() -> None:
            mock.play(scenarios.churn)(next(steps))

        limbo.load(2, churn)  # loads the code that a deletion runs
        calm_cpu, calm_memory = limbo.load(seconds, churn), limbo.megabytes()
        began, spent = time.monotonic(), limbo.cpu()
        mock.play(scenarios.storm)(count)
        limbo.until("finding for every object", lambda: limbo.stuck() == count, 400, poll=0.5)
        took, spent = time.monotonic() - began, limbo.cpu() - spent
        limbo.settle()
        memory = limbo.megabytes()
        cpu = limbo.load(seconds, churn)
        memory, peak = max(memory, limbo.megabytes()), limbo.megabytes("VmHWM")
        deleted = next(steps) - 1
        limbo.until("history of every churned pod", lambda: limbo.count("watcher_tombstone") == deleted, 10)
        check(limbo.stuck() == count and limbo.fresh(), "The churn changed the findings, or the cluster is not fresh")
    testbed.notes.append(
        f"{count:,} stuck objects had findings in {took:.0f} s, for {spent:.0f} s of CPU and a peak of {peak:.0f} MB."
    )
    return [
        at_most(f"Resident with {count:,} stuck", memory, calm_memory, 2, "MB", "calm"),
        _within_points(f"CPU with {count:,} stuck, and a pod replaced each second", cpu, calm_cpu, "calm"),
    ]


def overload(testbed: Testbed) -> list[Row]:
    with _mock(testbed) as mock, _calm(mock) as limbo:
        before, fresh = mock.counts(), list[bool]()
        mock.delay(queue=QUEUE_SECONDS)
        limbo.load(OVERLOAD_SECONDS, lambda: fresh.append(limbo.fresh()))
        during = mock.counts() - before
        check(during["queued"] > 0, "No list was queued")
        # The pod is deleted while no watch is open, so Limbo learns of it only by resuming, or by a list.
        mock.play(scenarios.end_watches)()
        for step in range(2):
            mock.play(scenarios.churn)(step)
        limbo.until("history of the deleted pod", lambda: limbo.count("watcher_tombstone WHERE witnessed") == 1, 30)
        mock.delay()
        limbo.until("resumed watch of every kind", lambda: mock.counts()["open"] == before["open"], 60)
        after = mock.counts() - before
    dropped, lists = after["dropped"], after["list"]
    return [
        Row(
            f"Lists that queue for {QUEUE_SECONDS} s",
            f"{dropped} watches dropped, {lists} relists, {'' if all(fresh) else 'not '}always fresh",
            "",
            "",
            "none, none, always fresh",
            not dropped and not lists and all(fresh),
        )
    ]


def _mock(testbed: Testbed) -> Mock:
    return Mock(testbed.scaled(CALM_OBJECTS, 100), kinds=testbed.scaled(100))


@contextlib.contextmanager
def _calm(mock: Mock, config: Json | None = None, stuck: int = 0) -> Iterator[Deployment]:
    """Start `limbo up`. Yield when it has stored every object and found the stuck ones, and is idle."""
    with deploy(mock, config) as limbo:
        limbo.until("fresh cluster", lambda: limbo.stuck() == stuck and limbo.fresh(), poll=0.5)
        check(limbo.count("watcher_item") == mock.counts()["objects"], "Limbo has not stored every object")
        limbo.settle()
        yield limbo


def _reads(counts: Counter[str]) -> int:
    """Return the number of requests other than health probes, discovery and watches."""
    return counts["list"] + counts["read"] + counts["review"]


def _is_summary(message: Json) -> bool:
    return "flood limit" in message["message"]


def _within_points(what: str, mine: float, peer: float, peer_label: str) -> Row:
    both = f"{mine:.1f}% of a core", f"{peer:.1f}%, {peer_label}"
    return Row(what, *both, f"{mine - peer:+.1f} points", f"at most +{MOST_POINTS}", mine - peer <= MOST_POINTS)
