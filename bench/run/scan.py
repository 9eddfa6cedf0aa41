"""`limbo scan` against one `kubectl get` of every kind, each as a whole process."""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from bench import truth
from bench.run.ground import MB, Ground, Line, at_most
from tests.support.server import LIMBO, environment

RUNS = 3
FASTER = 12

# A child's peak memory begins at its parent's, so the parent is this small process and not the benchmark.
_MEASURE = """
import os, sys, time
began = time.monotonic()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.monotonic() - began, usage.ru_maxrss * 1024, os.waitstatus_to_exitcode(status), file=sys.stderr)
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def measure(ground: Ground) -> list[Line]:
    out, held = ground.dir / "output.json", ground.crowd.held
    common = [f"--kubeconfig={ground.plane.kubeconfig}", "--output=json"]
    scans = []
    for _ in range(RUNS):
        scans.append(_cost([*LIMBO, "scan", "--stuck-after=1s", *common], out, exit_code=1))
        report = json.loads(out.read_text())
        found = {it["object"]["name"] for it in report["items"] if it["state"] == "stuck" and it["causes"]}
        if found != {ref.name for ref in held} or report["blind_spots"]:
            raise AssertionError(f"The scan explained {len(found)} of {len(held)}; blind to {report['blind_spots']}")
    mine = Cost(statistics.median(it.seconds for it in scans), max(it.megabytes for it in scans))

    get = ["get", ",".join(truth.kinds(ground.kube)), "--all-namespaces", f"--cache-dir={ground.dir / 'kubectl'}"]
    peer = _cost([str(ground.plane.bin / "kubectl"), *get, *common], out, exit_code=0)
    with out.open() as lines:
        if (deleting := sum('"deletionTimestamp":' in line for line in lines)) != len(held):
            raise AssertionError(f"kubectl listed {deleting} deleting objects of {len(held)}")
    times = peer.seconds / mine.seconds
    both = f"{mine.seconds:.1f} s", f"{peer.seconds:.1f} s, `kubectl get`"
    return [
        Line("`limbo scan`, time", *both, f"{times:.1f} times faster", f"at least {FASTER}", times >= FASTER),
        at_most("`limbo scan`, peak memory", mine.megabytes, peer.megabytes, 1 / 7, "MB", "`kubectl get`"),
    ]


def _cost(command: Sequence[str], out: Path, exit_code: int) -> Cost:
    with out.open("w") as output:
        launcher = [sys.executable, "-S", "-c", _MEASURE, *command]
        done = subprocess.run(launcher, stdout=output, stderr=subprocess.PIPE, text=True, env=environment(), check=True)
    seconds, peak, code = done.stderr.split()[-3:]
    if int(code) != exit_code:
        raise AssertionError(f"{command[0]} ended with {code}: {done.stderr[-1000:]}")
    return Cost(float(seconds), int(peak) / MB)
