"""`limbo up` against kube-controller-manager, whose garbage collector keeps the same graph."""

from __future__ import annotations

import re
from pathlib import Path

from bench.run.ground import MB, Ground, Line, at_most
from dashboard.sandbox.controlplane import CONTROLLER_MANAGER


def megabytes(pid: int, which: str = "VmRSS") -> float:
    (kibibytes,) = re.findall(rf"{which}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kibibytes) * 1024 / MB


def measure(ground: Ground) -> list[Line]:
    if (stored := ground.one("SELECT count(*) FROM watcher_item")) < ground.crowd.size:
        raise AssertionError(f"Limbo has stored only {stored} objects")
    ground.fetch("/", "example.test")  # so that the pages' code is loaded too
    pid, peer = ground.limbo.process.pid, ground.plane.parts[CONTROLLER_MANAGER].pid
    size = ground.one("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size") / MB
    ground.notes.append(f"That start peaked at {megabytes(pid, 'VmHWM'):.0f} MB, and made a database of {size:.0f} MB.")
    return [at_most("`limbo up`, resident", megabytes(pid), megabytes(peer), 0.6, "MB", CONTROLLER_MANAGER)]
