"""Measures Limbo on a real control plane and on a mock, prints one table, and exits with 1 if a target is missed."""

from __future__ import annotations

import argparse
import os
import platform
import sys
import traceback
from collections.abc import Callable, Collection, Iterator
from functools import partial

import psutil

from bench import report
from bench.run import latency, memory, namespace, overhead, ownership, pages, scan, sizing, storms, teardown
from bench.run.testbed import Row, Testbed

OBJECTS = 50_000
HEADER = ("Measure", "Limbo", "Baseline", "Ratio", "Target", "Verdict")
# The order matters, because each row adds data to the cluster or the database.
ON_CONTROL_PLANE = ("teardown", "scan", "memory", "latency", "pages", "namespace", "status", "idle")
# Each of these starts its own mock and its own Limbo.
ON_MOCK: dict[str, Callable[[Testbed], list[Row]]] = {
    "backlog": storms.backlog,
    "updates": storms.updates,
    "incidents": storms.incidents,
    "crowd": storms.crowd,
    "fan": ownership.fan,
    "chain-scan": ownership.scanned_chain,
    "chain-up": ownership.served_chain,
    "overload": storms.overload,
    "large-sqlite": partial(sizing.large, scaled_out=False),
    "large-postgres": partial(sizing.large, scaled_out=True),
    "fleet-sqlite": partial(sizing.fleet, scaled_out=False),
    "fleet-postgres": partial(sizing.fleet, scaled_out=True),
}
ROWS = (*ON_CONTROL_PLANE, *ON_MOCK)


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench.run", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="ROW", help=f"all by default: {', '.join(ROWS)}")
    parser.add_argument("--scale", type=report.positive, default=1, help="multiplies every size; the targets assume 1")
    options = parser.parse_args()
    names = report.chosen(parser, options.names, ROWS)
    rows: list[Row] = []
    testbed = Testbed(options.scale)
    for row in _measure(testbed, names):
        rows.append(row)
        report.say(" | ".join(filter(None, _cells(row))))
    print(report.table(HEADER, map(_cells, rows)), "", *(f"- {note}" for note in testbed.notes), sep="\n")
    machine = f"{os.cpu_count()} cores ({platform.machine()}), {psutil.virtual_memory().total / 2**30:.0f} GiB"
    print(f"- Scale {options.scale:g}, on {machine}, Python {platform.python_version()}.")
    return 0 if all(row.met for row in rows) else 1


def _measure(testbed: Testbed, names: Collection[str]) -> Iterator[Row]:
    if real := [name for name in names if name in ON_CONTROL_PLANE]:
        with testbed:
            report.say("Starting a control plane")
            testbed.prepare()
            testbed.notes.append(
                f"The control plane is Kubernetes {testbed.kube.call('GET', '/version')['gitVersion']}."
            )
            yield from _measure_on_control_plane(testbed, real)
    for name in names:
        if name in ON_MOCK:
            yield from _measure_row(name, ON_MOCK[name], testbed)


def _measure_on_control_plane(testbed: Testbed, names: Collection[str]) -> Iterator[Row]:
    size, baseline = testbed.scaled(OBJECTS, 100), list[float]()
    if "teardown" in names:
        yield from _measure_row("teardown", teardown.measure, testbed)
        if len(names) == 1:
            return
    if "latency" in names:
        testbed.grow(size // 10)
        with testbed.limbo_up():
            report.say("Measuring the baseline of latency")
            baseline = latency.sample(testbed)
    testbed.grow(size)
    if "scan" in names:
        yield from _measure_row("scan", scan.measure, testbed)
    need_server: dict[str, Callable[[Testbed], list[Row]]] = {
        "memory": memory.measure,
        "latency": lambda testbed: latency.measure(testbed, baseline, size // 10),
        "pages": pages.measure,
        "namespace": namespace.measure,
        "status": overhead.status,
        "idle": overhead.idle,
    }
    if wanted := [name for name in names if name in need_server]:
        with testbed.limbo_up():
            for name in wanted:
                yield from _measure_row(name, need_server[name], testbed)


def _measure_row(name: str, measure: Callable[[Testbed], list[Row]], testbed: Testbed) -> list[Row]:
    """Run one measurement. Report an exception as a missed target, so that the other rows still run."""
    report.say(f"Measuring {name}")
    try:
        return measure(testbed)
    except Exception as error:
        traceback.print_exc()
        return [Row(name, f"failed with {type(error).__name__}", "", "", "", met=False)]


def _cells(row: Row) -> list[str]:
    verdict = "MISSED" if not row.met else "met" if row.target else ""
    return [row.what, row.limbo, row.peer, row.ratio, row.target, verdict]


if __name__ == "__main__":
    sys.exit(main())
