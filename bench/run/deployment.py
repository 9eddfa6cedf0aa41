"""Runs Limbo against the mock, on SQLite or scaled out, and observes it from outside."""

from __future__ import annotations

import contextlib
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import psutil
import psycopg

from bench.mock.client import Mock
from bench.mock.kinds import Json
from bench.run.memory import megabytes
from bench.run.testbed import IDLE_CPU, MB, check, cpu_percent, cpu_seconds
from tests.support.server import Fleet, Limbo
from tests.support.services import Postgres, Redis

T = TypeVar("T")

WATCHERS = 2  # when scaled out
MOST_MEGABYTES = 2_000  # for each process, so that a regression cannot exhaust the machine
POLL = 0.1


class Deployment:
    """Reads the database directly, because polling the API would add to the CPU time that is being measured."""

    def __init__(self, site: Any, database: sqlite3.Connection | psycopg.Connection[Any], started: float) -> None:
        self.site, self._database, self.started = site, database, started

    @property
    def pids(self) -> list[int]:
        return [process.pid for process in self.site.processes.values()]

    def cpu(self) -> float:
        return cpu_seconds(*self.pids)

    def megabytes(self, which: str = "VmRSS") -> float:
        return sum(megabytes(pid, which) for pid in self.pids)

    def sql(self, statement: str) -> list[Any]:
        return list(self._database.execute(statement).fetchall())

    def count(self, rows: str) -> int:
        return int(self.sql(f"SELECT count(*) FROM {rows}")[0][0])

    def stuck(self) -> int:
        return self.count("findings_finding WHERE state = 'stuck' AND cause != ''")

    def cause_of(self, name: str) -> str:
        """Return the cause of a stuck pod, or "" if it has no such finding."""
        found = self.sql(f"SELECT cause FROM findings_finding WHERE state = 'stuck' AND name = '{name}'")
        return str(found[0][0]) if found else ""

    def clusters(self) -> list[Json]:
        return list(self.site.items("/clusters"))

    def fresh(self) -> bool:
        return {cluster["state"] for cluster in self.clusters()} == {"fresh"}

    def until(self, what: str, condition: Callable[[], T | None], seconds: float = 180, poll: float = POLL) -> T:
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            if time.monotonic() > deadline:
                raise TimeoutError(f"no {what} after {seconds:g} s")
            for name, process in self.site.processes.items():
                check(process.running, f"`limbo {name}` ended with {process.returncode}, and there is no {what}")
            time.sleep(poll)
        return result

    def settle(self, seconds: int = 30) -> None:
        """Wait until Limbo uses almost no CPU, or until `seconds` have passed."""
        for _ in range(seconds):
            if self.load(1) < 100 * IDLE_CPU:
                return

    def load(self, seconds: int, each_second: Callable[[], object] = lambda: None) -> float:
        return cpu_percent(self.pids, seconds, each_second)

    def database_bytes(self) -> int:
        size = "pg_database_size(current_database())"
        if isinstance(self._database, sqlite3.Connection):
            size = "page_count * page_size FROM pragma_page_count, pragma_page_size"
        return int(self.sql(f"SELECT {size}")[0][0])


@contextlib.contextmanager
def deploy(
    mock: Mock, config: Json | None = None, *, scaled_out: bool = False, most_megabytes: int = MOST_MEGABYTES
) -> Iterator[Deployment]:
    """Start Limbo on an empty database, watching every cluster of the mock. Yield as soon as it serves."""
    config = {"cluster_sources": [{"contexts": ["*"]}], **(config or {})}
    with contextlib.ExitStack() as stack:
        if scaled_out:
            url, redis = stack.enter_context(Postgres()).database(), stack.enter_context(Redis())
            site = Fleet(mock.kubeconfig, url, redis.url, watchers=WATCHERS, config=config, wait=False)
        else:
            site = Limbo(mock.kubeconfig, config=config, wait=False)
        started = time.monotonic()
        stack.enter_context(_memory_cap(site, most_megabytes))
        stack.enter_context(site)
        database: sqlite3.Connection | psycopg.Connection[Any] = (
            psycopg.connect(url, autocommit=True)
            if scaled_out
            else sqlite3.connect(site.data_dir / "limbo.sqlite3", timeout=60, isolation_level=None)
        )
        stack.callback(database.close)
        yield Deployment(site, database, started)
        site.kill()
        site.processes.clear()  # their logs are printed only after a failure


@contextlib.contextmanager
def _memory_cap(site: Any, most_megabytes: int) -> Iterator[None]:
    """Kill a process that grows past the cap, and raise MemoryError instead of whatever failure follows.

    A resource limit would not do: the server logs a task's MemoryError and tries again.
    """
    done, killed = threading.Event(), list[str]()

    def enforce() -> None:
        while not done.wait(POLL):
            for name, process in list(site.processes.items()):
                with contextlib.suppress(psutil.NoSuchProcess):
                    if (
                        process.running
                        and (child := psutil.Process(process.pid)).memory_info().rss > most_megabytes * MB
                    ):
                        killed.append(name)
                        child.kill()

    (thread := threading.Thread(target=enforce, name="memory-cap", daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        if killed:
            raise MemoryError(f"`limbo {killed[0]}` grew past {most_megabytes:,} MB")
