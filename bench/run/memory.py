"""Compares the memory of `limbo up` with kube-controller-manager, whose garbage collector keeps the same graph."""

from __future__ import annotations

import re
from pathlib import Path

from bench.run.testbed import MB, Row, Testbed, at_most
from dashboard.sandbox.controlplane import CONTROLLER_MANAGER


def megabytes(pid: int, which: str = "VmRSS") -> float:
    (kibibytes,) = re.findall(rf"{which}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kibibytes) * 1024 / MB


def measure(testbed: Testbed) -> list[Row]:
    if (stored := testbed.scalar("SELECT count(*) FROM watcher_item")) < testbed.population.size:
        raise AssertionError(f"Limbo has stored only {stored} objects")
    testbed.fetch("/", "example.test")  # so that the pages' code is loaded too
    pid, peer = testbed.limbo.process.pid, testbed.plane.parts[CONTROLLER_MANAGER].pid
    size = testbed.scalar("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size") / MB
    testbed.notes.append(
        f"That start peaked at {megabytes(pid, 'VmHWM'):.0f} MB, and made a database of {size:.0f} MB."
    )
    row = at_most("`limbo up`, resident", megabytes(pid), megabytes(peer), 1 / 3, "MB", CONTROLLER_MANAGER)
    testbed.limbo.items("/clusters")
    testbed.notes.append(f"The first request to the API loads its code. Limbo then took {megabytes(pid):.0f} MB.")
    return [row]
