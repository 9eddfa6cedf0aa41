"""Runs the mock in its own process, so that it does not share the benchmark's, and steers it."""

from __future__ import annotations

import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Concatenate, ParamSpec

import requests

from bench.mock.cluster import Cluster
from bench.mock.kinds import Json
from dashboard.sandbox.kube import until
from dashboard.sandbox.process import Process, free_port

P = ParamSpec("P")


class Mock(ExitStack):
    def __init__(self, objects: int, clusters: int = 1, kinds: int = 100) -> None:
        super().__init__()
        self.dir = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="limbo-mock-")))
        self.kubeconfig, port = self.dir / "kubeconfig", free_port()
        self.address, self.clusters = f"127.0.0.1:{port}", clusters
        flags = {"kubeconfig": self.kubeconfig, "port": free_port(), "control-port": port}
        flags |= {"objects": objects, "clusters": clusters, "kinds": kinds}
        command = [sys.executable, "-m", "bench.mock", *(f"--{name}={value}" for name, value in flags.items())]
        self.process = Process(command, self.dir / "log", cwd=Path(__file__).parents[2])
        self._session = self.enter_context(requests.Session())
        self._session.trust_env = False

    def __enter__(self) -> Mock:
        self.callback(self.process.start().kill)
        until("response from the mock", lambda: not self.process.running or self.counts())
        if not self.process.running:
            raise ChildProcessError(self.process.output())
        return self

    def counts(self) -> Counter[str]:
        """Return the counts that `api` describes, with the `open` watches and the `objects` of all clusters."""
        return Counter(self._call("GET", "counts"))

    def delay(self, *, latency: float = 0, queue: float = 0) -> None:
        """Set the seconds that every request takes, and the further seconds that a get or list waits."""
        self._call("POST", "delays", [latency, queue])

    def play(self, scenario: Callable[Concatenate[Cluster, P], None], cluster: str | None = None) -> Callable[P, None]:
        """Return a function that runs a scenario in one cluster, or in all."""

        def run(*args: P.args, **kwargs: P.kwargs) -> None:
            self._call("POST", f"scenarios/{scenario.__name__}", [args, kwargs], cluster=cluster)

        return run

    def receiver(self, name: str) -> str:
        """Return a URL, without its scheme, that accepts alerts."""
        return f"{self.address}/_/alerts/{name}"

    def alerts(self, receiver: str) -> list[Json]:
        return list(self._call("GET", f"alerts/{receiver}"))

    def _call(self, method: str, path: str, body: Any = None, cluster: str | None = None) -> Any:
        url = f"http://{self.address}/_/{path}"
        response = self._session.request(method, url, json=body, params={"cluster": cluster}, timeout=60)
        response.raise_for_status()
        return response.json()
