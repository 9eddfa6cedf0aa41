"""Runs the stand-ins for what a bare control plane lacks: a kubelet, and operators in pods."""

from __future__ import annotations

import contextlib
import logging
import threading

from dashboard.sandbox.kube import ApiError, Json, Kube, Ref, until
from dashboard.sandbox.kubelet import NODE, Kubelet
from dashboard.sandbox.operators import Operator

log = logging.getLogger(__name__)


class Stage:
    """A context manager: the stand-ins act, on one background thread, while it is entered."""

    def __init__(self, admin: Kube) -> None:
        self.admin = admin
        self.operators: list[Operator] = []
        self._kubelet = Kubelet(admin)
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._run, name="stage", daemon=True)

    def __enter__(self) -> Stage:
        self.node(NODE, "True")
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join(5)

    def node(self, name: str, ready: str) -> Ref:
        """Register a node. Only `NODE` has a kubelet."""
        return self._kubelet.node(name, ready)

    def install(self, operator: Operator, meta: Json | None = None) -> Operator:
        self.admin.create(operator.account)
        operator.grant(self.admin)
        operator.deploy(self.admin, meta)
        self.operators.append(operator)
        until(f"ready {operator.workload}", lambda: self.ready_replicas(operator))
        return operator

    def ready_replicas(self, operator: Operator) -> int:
        status = (self.admin.get(operator.workload) or {}).get("status", {})
        return int(status.get("readyReplicas", status.get("numberReady", 0)))

    def _run(self) -> None:
        while not self._done.wait(0.5):
            with contextlib.suppress(ApiError, OSError):
                pods = self.admin.items(Ref("v1", "Pod"))
                # Operators first: one that replaces a stopping pod must see it before the kubelet removes it.
                for operator in list(self.operators):
                    try:
                        operator.tick(self.admin, pods)
                    except (ApiError, OSError):
                        continue
                    except Exception:
                        log.exception("The stand-in for %s failed", operator.workload)
                self._kubelet.tick(pods)
