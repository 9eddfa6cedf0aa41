"""A stand-in for an operator in a pod."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from dashboard.sandbox.kube import ApiError, Json, Kube, Ref
from dashboard.sandbox.kubelet import NODE_LABELS, is_ready, renew

RBAC = "rbac.authorization.k8s.io"
_VERBS = ["get", "list", "watch", "create", "update", "patch", "delete"]


@dataclass(eq=False)
class Operator:
    """Acts only while a pod of its workload is ready, and only with its own service account's rights.

    The workload is a Deployment, a StatefulSet or a DaemonSet.
    """

    workload: Ref
    manages: Ref
    finalizer: str = ""
    manager: str = "manager"  # what every kubebuilder operator calls itself
    cleanup: Callable[[Kube, Json], bool] = lambda kube, obj: True
    reconcile: Callable[[Kube, Json], None] = lambda kube, obj: None
    wants: Callable[[Json], bool] = lambda obj: True
    also: list[Json] = field(default_factory=list)  # more RBAC rules
    image: str = ""
    leased: bool = True
    _kube: Kube | None = field(default=None, init=False)
    _pod: str = field(default="", init=False)
    _hung: str | None = field(default=None, init=False)
    _renewed: float = field(default=0.0, init=False)

    @property
    def account(self) -> Ref:
        return Ref("v1", "ServiceAccount", self.workload.name, self.workload.namespace)

    @property
    def role(self) -> Ref:
        return Ref(f"{RBAC}/v1", "ClusterRole", self.workload.name)

    @property
    def binding(self) -> Ref:
        return Ref(f"{RBAC}/v1", "ClusterRoleBinding", self.workload.name)

    @property
    def lease(self) -> Ref:
        return Ref("coordination.k8s.io/v1", "Lease", f"{self.workload.name}-lock", self.workload.namespace)

    def grant(self, admin: Kube) -> None:
        plural = self.manages.plural
        rules = [
            {"apiGroups": [self.manages.group], "resources": [plural, f"{plural}/finalizers"]},
            {"apiGroups": ["", "coordination.k8s.io"], "resources": ["events", "leases"]},
            *self.also,
        ]
        if not admin.get(self.role):
            admin.create(self.role, rules=[{"verbs": _VERBS} | rule for rule in rules])
        subject = {"kind": "ServiceAccount", "name": self.account.name, "namespace": self.account.namespace}
        role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": self.role.name}
        admin.create(self.binding, roleRef=role, subjects=[subject])

    def deploy(self, admin: Kube, meta: Json | None = None) -> None:
        name, meta = self.workload.name, meta or {}
        labels = {"app.kubernetes.io/name": name}
        container = {"name": "manager", "image": self.image or f"registry.example.com/{name}:1.0.0"}
        pod: Json = {"serviceAccountName": name, "containers": [container]}
        spec: Json = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
        if self.workload.kind == "StatefulSet":
            spec["serviceName"] = name
        if self.workload.kind == "DaemonSet":
            pod["nodeSelector"] = NODE_LABELS
        admin.create(self.workload, meta | {"labels": labels | meta.get("labels", {})}, spec=spec)

    def hang(self) -> None:
        """Keep the Lease but do no more work, until its pod is replaced."""
        self._hung = self._pod

    def tick(self, admin: Kube, pods: list[Json]) -> None:
        mine = [
            pod["metadata"]
            for pod in pods
            if pod["metadata"]["namespace"] == self.account.namespace
            and pod["spec"].get("serviceAccountName") == self.account.name
            and is_ready(pod)
        ]
        if not mine:
            return
        if self._kube is None or self._pod != mine[0]["uid"]:
            self._kube = admin.acting_as(self.manager, admin.token_for(self.account, 30 * 86400))
            self._pod, self._renewed = mine[0]["uid"], 0
        if self.leased and time.monotonic() - self._renewed > 3:
            with contextlib.suppress(ApiError):
                renew(self._kube, self.lease, f"{mine[0]['name']}_0", 15)
                self._renewed = time.monotonic()
        if self._pod != self._hung:
            for obj in filter(self.wants, self._kube.items(self.manages)):
                with contextlib.suppress(ApiError):
                    self._handle(self._kube, obj)

    def _handle(self, kube: Kube, obj: Json) -> None:
        meta, ref = obj["metadata"], Ref.of(obj)
        held = meta.get("finalizers", [])
        self.reconcile(kube, obj)
        if "deletionTimestamp" in meta:
            if self.finalizer in held and self.cleanup(kube, obj):
                kube.strip(ref, self.finalizer)
        elif self.finalizer and self.finalizer not in held:
            update = {"finalizers": [*held, self.finalizer], "resourceVersion": meta["resourceVersion"]}
            kube.merge(ref, {"metadata": update})
