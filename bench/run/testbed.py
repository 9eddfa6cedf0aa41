"""The setup that all measurements share: a control plane, its objects and, when needed, a `limbo up` process."""

from __future__ import annotations

import contextlib
import math
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from bench.audit_log import ACCOUNT, LIMBO_USER, AuditLog
from bench.report import say
from bench.run.population import Population
from dashboard.sandbox import builders
from dashboard.sandbox.controlplane import ControlPlane
from dashboard.sandbox.kube import until
from tests.support.server import Limbo

MB = 1e6
PROBES = "probes"  # a namespace in which nothing becomes stuck while the benchmark runs
CONFIG = {"thresholds": [{"namespaces": [PROBES], "warning": "1h"}]}
RBAC_RULES = [
    {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]},
    {"apiGroups": ["authorization.k8s.io"], "resources": ["subjectaccessreviews"], "verbs": ["create"]},
]
IDLE_CPU = 0.2  # cores


@dataclass(frozen=True)
class Row:
    """One row of the results table."""

    what: str
    limbo: str
    peer: str
    ratio: str
    target: str
    met: bool


def at_most(what: str, mine: float, peer: float, times: float, unit: str, peer_label: str) -> Row:
    """Return a row whose target is that Limbo's value is at most `times` the baseline's."""
    digits = 1 if unit == "s" else 0
    both = f"{mine:,.{digits}f} {unit}", f"{peer:,.{digits}f} {unit}, {peer_label}"
    return Row(what, *both, f"{mine / peer:.2f}", f"at most {times:.2g}", mine <= times * peer)


def check(condition: object, failure: str) -> None:
    """Fail the row if Limbo's answer was wrong, so that it cannot meet a target by skipping work."""
    if not condition:
        raise AssertionError(failure)


def percentile(values: Sequence[float], share: float) -> float:
    """Return a percentile, by the nearest-rank method."""
    return sorted(values)[math.ceil(share * len(values)) - 1]


def cpu_seconds(*pids: int) -> float:
    return float(sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids))


def cpu_percent(pids: Sequence[int], seconds: int, each_second: Callable[[], object] = lambda: None) -> float:
    """Wait, and return the percentage of a core that the processes used meanwhile."""
    began, cpu = time.monotonic(), cpu_seconds(*pids)
    for second in range(seconds):
        each_second()
        time.sleep(max(0, began + second + 1 - time.monotonic()))
    return 100 * (cpu_seconds(*pids) - cpu) / (time.monotonic() - began)


class Testbed(contextlib.ExitStack):
    """Starts and stops the servers. `scale` multiplies every size, sample count and wait."""

    limbo: Limbo

    def __init__(self, scale: float) -> None:
        super().__init__()
        self.scale = scale
        self.notes: list[str] = []
        self._limbo_pid: list[int] = []

    def scaled(self, number: int, least: int = 1) -> int:
        return max(least, round(number * self.scale))

    def prepare(self) -> None:
        self.dir = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="limbo-bench-")))
        self.audit_log = AuditLog(self.dir, {"users": [LIMBO_USER]})
        self.plane = self.enter_context(ControlPlane(api_flags=self.audit_log.flags))
        self.kube = self.plane.admin
        self.population = Population(self.kube, self.scaled(100))
        self.population.define(self.scaled(100))
        builders.namespace(self.population.stage, PROBES)
        token = builders.account(self.population.stage, ACCOUNT, RBAC_RULES)
        self._kubeconfig = self.plane.write_kubeconfig(self.dir / "kubeconfig", token)

    def grow(self, size: int) -> None:
        say(f"Filling the cluster to {size:,} objects")
        self.population.grow(size)
        self.wait_until_idle()

    @contextlib.contextmanager
    def limbo_up(self) -> Iterator[None]:
        """Run `limbo up` on an empty data folder. Yield after it has synced and found every stuck object."""
        self.limbo = Limbo(self._kubeconfig, config=CONFIG, wait=False)
        try:
            self.started, began = time.time(), time.monotonic()
            self.limbo.start()
            stuck = "SELECT count(*) FROM findings_finding WHERE state = 'stuck'"
            until("stuck findings", lambda: self.scalar(stuck) == len(self.population.stuck), 300)
            self.notes.append(
                f"On {self.population.size:,} objects, a new `limbo up` found all {len(self.population.stuck):,}"
                f" stuck ones in {time.monotonic() - began:.1f} s."
            )
            self._limbo_pid = [self.limbo.process.pid]
            say(f"limbo up is process {self.limbo.process.pid}, with its data in {self.limbo.data_dir}")
            self.session = self.limbo.session()
            self.limbo.token()
            self.wait_until_idle()
            yield
            self.limbo.kill()
            self.limbo.processes.clear()  # its log is printed only after a failure
        finally:
            self._limbo_pid = []
            self.limbo.__exit__()

    def wait_until_idle(self, seconds: float = 30) -> None:
        """Wait until the servers use almost no CPU, or until `seconds` have passed."""
        pids = [*(part.pid for part in self.plane.parts.values()), *self._limbo_pid]
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            before = cpu_seconds(*pids)
            time.sleep(1)
            if cpu_seconds(*pids) - before < IDLE_CPU:
                return

    def database(self) -> contextlib.closing[sqlite3.Connection]:
        path = self.limbo.data_dir / "limbo.sqlite3"
        return contextlib.closing(sqlite3.connect(path, timeout=60, isolation_level=None))

    def sql(self, statement: str, *values: object) -> list[Any]:
        with self.database() as database:
            return database.execute(statement, values).fetchall()

    def scalar(self, statement: str, *values: object) -> Any:
        return self.sql(statement, *values)[0][0]

    def fetch(self, path: str, showing: str = "") -> float:
        """Fetch a page, check that it contains `showing`, and return the time taken in seconds."""
        began = time.monotonic()
        response = self.session.get(self.limbo.url + path, timeout=60, allow_redirects=False)
        seconds = time.monotonic() - began
        if response.status_code != 200 or showing not in response.text:
            raise AssertionError(f"{path} returned {response.status_code}, or does not show {showing!r}")
        return seconds
