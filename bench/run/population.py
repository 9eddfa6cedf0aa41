"""Fills a control plane with many ordinary objects."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from dashboard.sandbox import builders
from dashboard.sandbox.kube import Kube, Ref
from dashboard.sandbox.stage import Stage

T = TypeVar("T")
R = TypeVar("R")

STUCK_ONE_IN = 100
GROUPS = 20


def in_parallel(work: Callable[[T], R], things: Iterable[T]) -> list[R]:
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(work, things))


def finalizer_of(ref: Ref) -> str:
    return f"{ref.group}/cleanup"


class Population:
    """Pods, ConfigMaps and custom resources in the ratio 4:4:2. One object in a hundred is stuck on a finalizer."""

    def __init__(self, kube: Kube, namespaces: int) -> None:
        # The stage is not started, because its simulated kubelet is too slow for this many pods.
        self._kube, self.stage = kube, Stage(kube)
        self.namespaces = in_parallel(lambda n: builders.namespace(self.stage, f"team-{n}").name, range(namespaces))
        self.kinds: list[Ref] = []
        self.pods: list[Ref] = []
        self.stuck: list[Ref] = []
        self.size, self.grown = 0, time.monotonic()

    def define(self, kinds: int) -> None:
        """Add CRDs until there are this many."""

        def crd(n: int) -> Ref:
            return builders.crd(self.stage, f"g{n % GROUPS}.example.test/v1", f"Thing{n}x")

        self.kinds += in_parallel(crd, range(len(self.kinds), kinds))

    def grow(self, size: int) -> None:
        in_parallel(self._create, range(self.size, size))
        self.size, self.grown = size, time.monotonic()

    def _create(self, n: int) -> None:
        kube, namespace, name = self._kube, self.namespaces[n // 5 % len(self.namespaces)], f"object-{n}"
        labels = {"app.kubernetes.io/name": f"app-{n % 500}", "app.kubernetes.io/managed-by": "Helm", "tier": "web"}
        meta = {"labels": labels, "annotations": {"example.test/note": "x" * 200}}
        if n % 5 < 2:
            builders.pod(kube, ref := Ref("v1", "Pod", name, namespace), meta)
            self.pods.append(ref)
        elif n % 5 < 4:
            kube.create(Ref("v1", "ConfigMap", name, namespace), meta, data={"config": "y" * 1500})
        else:
            ref = builders.one(self.kinds[n // 5 * 7 // 3 % len(self.kinds)], name, namespace)
            kube.create(ref, meta | {"finalizers": [finalizer_of(ref)]}, spec={"body": "z" * 500})
            if n % STUCK_ONE_IN == 4:
                kube.delete(ref)
                self.stuck.append(ref)
