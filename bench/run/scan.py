"""Compares `limbo scan` with one `kubectl get` of every kind, and `limbo snapshot` with the scan.

Each is measured from process start to exit.
"""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from bench import cluster_objects
from bench.run.testbed import MB, Row, Testbed, at_most, cpu_seconds
from tests.support.server import LIMBO, environment

RUNS = 3
FASTER = 20
SNAPSHOT_MEGABYTES = 10
# This is kubectl's fastest form that shows the Terminating objects. `-o json` takes longer to print.
COLUMNS = "DELETED:.metadata.deletionTimestamp,KIND:.kind,NAMESPACE:.metadata.namespace,NAME:.metadata.name"

# A child inherits its parent's peak memory, so this small process starts the command instead of the benchmark.
_MEASURE = """
import os, sys, time
began = time.monotonic()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
cpu, code = usage.ru_utime + usage.ru_stime, os.waitstatus_to_exitcode(status)
print(time.monotonic() - began, usage.ru_maxrss * 1024, cpu, code, file=sys.stderr)
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    cpu_seconds: float


def measure(testbed: Testbed) -> list[Row]:
    out, stuck = testbed.dir / "output.json", testbed.population.stuck
    common = [f"--kubeconfig={testbed.plane.kubeconfig}", "--output=json"]
    scans, servers = [], [part.pid for part in testbed.plane.parts.values()]
    served = cpu_seconds(*servers)
    for _ in range(RUNS):
        scans.append(_cost([*LIMBO, "scan", "--stuck-after=1s", *common], out, exit_code=1))
        _check_scan(testbed, out)
    served = (cpu_seconds(*servers) - served) / RUNS
    seconds, peaks, cpu = zip(*scans, strict=True)
    mine = Cost(statistics.median(seconds), max(peaks), statistics.median(cpu))
    testbed.notes.append(
        f"A scan took {mine.cpu_seconds:.1f} s of its own CPU and {served:.1f} s of the control plane's."
    )

    get = [
        "get",
        ",".join(cluster_objects.kinds(testbed.kube)),
        "--all-namespaces",
        "--no-headers",
        f"--output=custom-columns={COLUMNS}",
        f"--kubeconfig={testbed.plane.kubeconfig}",
        f"--cache-dir={testbed.dir / 'kubectl'}",
    ]
    peer = _cost([str(testbed.plane.bin / "kubectl"), *get], out, exit_code=0)
    with out.open() as lines:
        if (deleting := sum(not line.startswith("<none>") for line in lines)) != len(stuck):
            raise AssertionError(f"kubectl listed {deleting} Terminating objects of {len(stuck)}")
    times = peer.seconds / mine.seconds
    both = f"{mine.seconds:.1f} s", f"{peer.seconds:.1f} s, `kubectl get`"
    return [
        Row("`limbo scan`, time", *both, f"{times:.1f} times faster", f"at least {FASTER}", times >= FASTER),
        at_most("`limbo scan`, peak memory", mine.megabytes, peer.megabytes, 1 / 7, "MB", "`kubectl get`"),
        *_snapshot(testbed, common, mine),
    ]


def _snapshot(testbed: Testbed, flags: Sequence[str], scan: Cost) -> list[Row]:
    out, file = testbed.dir / "output.json", testbed.dir / "snapshot.json.gz"
    seconds = statistics.median(_cost([*LIMBO, "snapshot", str(file), *flags], out, 0).seconds for _ in range(RUNS))
    _cost([*LIMBO, "scan", "--stuck-after=1s", f"--from={file}", "--output=json"], out, exit_code=1)
    _check_scan(testbed, out)
    size, limit = file.stat().st_size / MB, SNAPSHOT_MEGABYTES
    return [
        at_most("`limbo snapshot`, time", seconds, scan.seconds, 2, "s", "`limbo scan`"),
        Row("`limbo snapshot`, file size", f"{size:.1f} MB", "", "", f"under {limit} MB", size < limit),
    ]


def _check_scan(testbed: Testbed, out: Path) -> None:
    report, stuck = json.loads(out.read_text()), testbed.population.stuck
    found = {item["object"]["name"] for item in report["items"] if item["state"] == "stuck" and item["causes"]}
    if found != {ref.name for ref in stuck} or report["blind_spots"]:
        raise AssertionError(f"The scan explained {len(found)} of {len(stuck)}. Unread: {report['blind_spots']}")


def _cost(command: Sequence[str], out: Path, exit_code: int) -> Cost:
    with out.open("w") as output:
        launcher = [sys.executable, "-S", "-c", _MEASURE, *command]
        done = subprocess.run(launcher, stdout=output, stderr=subprocess.PIPE, text=True, env=environment(), check=True)
    seconds, peak, cpu, code = done.stderr.split()[-4:]
    if int(code) != exit_code:
        raise AssertionError(f"{command[0]} ended with {code}: {done.stderr[-1000:]}")
    return Cost(float(seconds), int(peak) / MB, float(cpu))
