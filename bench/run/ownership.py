"""Measures the diagnosis of very wide and very deep ownership graphs, on a mock cluster."""

from __future__ import annotations

import contextlib
import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

from bench.mock import scenarios
from bench.mock.client import Mock
from bench.run.deployment import deploy
from bench.run.storms import CALM_OBJECTS
from bench.run.testbed import MB, Row, Testbed, check
from tests.support.server import LIMBO, environment

MIB = 2**20
DEPENDENTS, MOST_MIB = 20_000, 300
SHALLOW, TIMES_DEEPER = 500, 4
MOST_GROWTH = 6  # linear growth is 4, and quadratic is 16
NOISE = 0.1  # the share of the fixed cost by which runs differ; a smaller cost counts as this much
RUNS = 3  # a shallow chain adds under a second to a scan, so one slow run would decide the ratio
CAP_BYTES, CAP_SECONDS = 2 * 2**30, 120

# A child inherits its parent's peak memory, so this small process starts the command instead of the benchmark.
_MEASURE = f"""
import os, resource, signal, sys
if not (pid := os.fork()):
    resource.setrlimit(resource.RLIMIT_DATA, ({CAP_BYTES}, {CAP_BYTES}))
    signal.alarm({CAP_SECONDS})
    os.execv(sys.argv[1], sys.argv[1:])
_, status, usage = os.wait4(pid, 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024, os.waitstatus_to_exitcode(status), file=sys.stderr)
"""


class Cost(NamedTuple):
    cpu_seconds: float
    megabytes: float


def fan(testbed: Testbed) -> list[Row]:
    count = testbed.scaled(DEPENDENTS, 100)
    with Mock(testbed.scaled(CALM_OBJECTS, 100), kinds=testbed.scaled(100)) as mock:
        mock.play(scenarios.fan)(count)
        as_json, output = _scan(mock, "--output=json")
        _check_report(output, count + 1, "dependent-")
        as_text, output = _scan(mock)
        named = ("root", scenarios.LEAF_FINALIZER, f"{count + 1:,}")
        check(all(word in output for word in named), f"The scan does not mention all of {named}: {output[:1000]}")
    testbed.notes.append(
        f"Those scans took {as_json.cpu_seconds:.1f} s of CPU as JSON, and {as_text.cpu_seconds:.1f} s as text."
    )
    peaks = {"JSON": as_json.megabytes * MB / MIB, "text": as_text.megabytes * MB / MIB}
    what, target = f"`limbo scan` of an owner with {count:,} dependents", f"under {MOST_MIB} MiB"
    return [
        Row(f"{what}, as {form}", f"{peak:.0f} MiB", "", "", target, peak < MOST_MIB) for form, peak in peaks.items()
    ]


def scanned_chain(testbed: Testbed) -> list[Row]:
    return growth("`limbo scan`", _scan_chain, testbed.scaled(SHALLOW, 2))


def served_chain(testbed: Testbed) -> list[Row]:
    return growth("`limbo up`", _serve_chain, testbed.scaled(SHALLOW, 2))


def growth(command: str, measure: Callable[[int], Cost], shallow: int) -> list[Row]:
    """Compare what two depths add to the cost of a chain of one, which is the fixed cost."""
    deep, rows = TIMES_DEEPER * shallow, []
    costs = [measure(depth) for depth in (1, shallow, deep)]
    for (what, unit), (fixed, small, large) in zip(
        (("CPU", "s"), ("peak memory", "MB")), zip(*costs, strict=True), strict=True
    ):
        times = (large - fixed) / max(small - fixed, NOISE * fixed)
        both = f"{large - fixed:+,.1f} {unit}", f"{small - fixed:+,.1f} {unit}, {shallow:,} deep"
        title = f"{command} with a chain {deep:,} deep, {what}"
        rows.append(Row(title, *both, f"{times:.1f}", f"at most {MOST_GROWTH}", times <= MOST_GROWTH))
    return rows


@contextlib.contextmanager
def _chained(depth: int) -> Iterator[Mock]:
    with Mock(objects=100, kinds=1) as mock:
        mock.play(scenarios.chain)(depth)
        yield mock


def _scan_chain(depth: int) -> Cost:
    with _chained(depth) as mock:
        runs = [_scan(mock, "--output=json") for _ in range(RUNS)]
    for _, output in runs:
        _check_report(output, depth, f"link-{depth - 1}")
    return min(cost for cost, _ in runs)


def _serve_chain(depth: int) -> Cost:
    with _chained(depth) as mock, deploy(mock) as limbo:
        limbo.until("finding for every link", lambda: limbo.stuck() == depth, CAP_SECONDS)
        limbo.settle()
        cost = Cost(limbo.cpu(), limbo.megabytes("VmHWM"))
        found = [(incident["finalizer"], incident["findings"]) for incident in limbo.site.items("/incidents")]
        check(found == [(scenarios.LEAF_FINALIZER, depth)], f"The chain's incidents are {found[:5]}")
    return cost


def _check_report(output: str, count: int, blocked_at: str) -> None:
    """Check that every object is stuck on the finalizer of an object whose name starts with `blocked_at`."""
    causes = [item["causes"][0] for item in json.loads(output)["items"] if item["state"] == "stuck" and item["causes"]]
    right = sum(
        cause["finalizer"] == scenarios.LEAF_FINALIZER and cause["at"]["name"].startswith(blocked_at)
        for cause in causes
    )
    check(right == count, f"The scan found the right cause for {right} objects of {count}")


def _scan(mock: Mock, *flags: str) -> tuple[Cost, str]:
    command = [sys.executable, "-S", "-c", _MEASURE, *LIMBO, "scan", f"--kubeconfig={mock.kubeconfig}", *flags]
    done = subprocess.run(command, capture_output=True, text=True, env=environment(), check=True)
    seconds, peak, code = done.stderr.split()[-3:]
    check(code == "1" and "Traceback" not in done.stderr, f"The scan ended with {code}: {done.stderr[-1000:]}")
    return Cost(float(seconds), int(peak) / MB), done.stdout
