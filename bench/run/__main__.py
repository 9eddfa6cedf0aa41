"""Measures Limbo on a real control plane, prints one table, and exits with 1 if a target is missed."""

from __future__ import annotations

import argparse
import os
import platform
import sys
import traceback
from collections.abc import Callable, Collection, Iterator

import psutil

from bench import report
from bench.run import latency, memory, namespace, pages, quiet, scan
from bench.run.ground import Ground, Line

OBJECTS = 50_000
HEADER = ("Measure", "Limbo", "Peer or baseline", "Ratio", "Target", "Verdict")
# Each leaves the cluster or the database heavier for the next.
ROWS = ("scan", "memory", "latency", "pages", "namespace", "status", "idle")


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench.run", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="ROW", help=f"all by default: {', '.join(ROWS)}")
    parser.add_argument("--scale", type=report.positive, default=1, help="of every size; the targets are meant for 1")
    options = parser.parse_args()
    names = report.chosen(parser, options.names, ROWS)
    lines: list[Line] = []
    with Ground(options.scale) as ground:
        report.say("Starting a control plane")
        ground.prepare()
        for line in _measure(ground, names):
            lines.append(line)
            report.say(" | ".join(filter(None, _row(line))))
        version = ground.kube.call("GET", "/version")["gitVersion"]
    print(report.table(HEADER, map(_row, lines)), "", *(f"- {note}" for note in ground.notes), sep="\n")
    machine = f"{os.cpu_count()} cores ({platform.machine()}), {psutil.virtual_memory().total / 2**30:.0f} GiB"
    print(f"- Scale {options.scale:g}, on {machine}, Python {platform.python_version()}, Kubernetes {version}.")
    return 0 if all(line.met for line in lines) else 1


def _measure(ground: Ground, names: Collection[str]) -> Iterator[Line]:
    size, baseline = ground.scaled(OBJECTS, 100), list[float]()
    if "latency" in names:
        ground.grow(size // 10)
        with ground.limbo_up():
            report.say("Measuring the baseline of latency")
            baseline = latency.sample(ground)
    ground.grow(size)
    if "scan" in names:
        yield from _tried("scan", scan.measure, ground)
    served: dict[str, Callable[[Ground], list[Line]]] = {
        "memory": memory.measure,
        "latency": lambda ground: latency.measure(ground, baseline, size // 10),
        "pages": pages.measure,
        "namespace": namespace.measure,
        "status": quiet.status,
        "idle": quiet.idle,
    }
    if wanted := [name for name in names if name in served]:
        with ground.limbo_up():
            for name in wanted:
                yield from _tried(name, served[name], ground)


def _tried(name: str, measure: Callable[[Ground], list[Line]], ground: Ground) -> list[Line]:
    """A row that breaks off is a miss, and does not cost the others their run."""
    report.say(f"Measuring {name}")
    try:
        return measure(ground)
    except Exception as error:
        traceback.print_exc()
        return [Line(name, f"broke off with {type(error).__name__}", "", "", "", met=False)]


def _row(line: Line) -> list[str]:
    return [line.what, line.limbo, line.peer, line.ratio, line.target, "met" if line.met else "MISSED"]


if __name__ == "__main__":
    sys.exit(main())
