"""The kinds that every cluster serves, and their calm objects."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

Json = dict[str, Any]

GROUP = "fleet.example.com"
NAMESPACES = 100
FIRST_VERSION = 1000  # the resourceVersion of every calm object
_CREATED = "2024-01-01T00:00:00Z"
_PODS_PER_OWNER = 20
_LABELS = {"app.kubernetes.io/part-of": "shop", "team": "payments", "pod-template-hash": "7d9f8c6b5"}
# About 1 kB, as on real objects. Limbo has to download and skip it.
_MANAGED_FIELDS: list[Json] = [
    {
        "manager": manager,
        "operation": "Update",
        "apiVersion": "v1",
        "time": _CREATED,
        "fieldsType": "FieldsV1",
        "fieldsV1": {"f:spec": {f"f:someField{n}": {".": {}} for n in range(16)}},
    }
    for manager in ("helm", "kube-controller-manager")
]
_POD_SPEC = {"containers": [{"name": "app", "image": "example.com/app:1"}]}
_WORKLOAD = {
    "spec": {
        "replicas": _PODS_PER_OWNER,
        "selector": {"matchLabels": {"app": "x"}},
        "template": {"metadata": {"labels": {"app": "x"}}, "spec": _POD_SPEC},
    },
    "status": dict.fromkeys(("replicas", "readyReplicas", "availableReplicas"), _PODS_PER_OWNER),
}
_EMPTY_NAMESPACED = {
    "": ("Event", "Service", "ServiceAccount"),
    "apps": ("StatefulSet", "DaemonSet"),
    "coordination.k8s.io": ("Lease",),
    "discovery.k8s.io": ("EndpointSlice",),
    "rbac.authorization.k8s.io": ("Role", "RoleBinding"),
}
_EMPTY_CLUSTER_SCOPED = {
    "": ("Namespace",),
    "admissionregistration.k8s.io": ("ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"),
    "apiextensions.k8s.io": ("CustomResourceDefinition",),
    "apiregistration.k8s.io": ("APIService",),
    "rbac.authorization.k8s.io": ("ClusterRole", "ClusterRoleBinding"),
}


class Encoded(NamedTuple):
    """An object in the two forms that a client can ask for."""

    full: bytes
    metadata: bytes

    @classmethod
    def of(cls, obj: Json) -> Encoded:
        partial = {"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": obj["metadata"]}
        return cls(msgspec.json.encode(obj), msgspec.json.encode(partial))


class Kind:
    """A kind with `count` calm objects. Each run of `per_owner` of them shares an owner and a namespace."""

    def __init__(
        self,
        group: str,
        name: str,
        count: int = 0,
        body: Json | None = None,
        *,
        namespaced: bool = True,
        owner: Kind | None = None,
        per_owner: int = 1,
    ) -> None:
        self.group, self.name, self.count, self.body = group, name, count, body or {}
        self.namespaced, self.owner, self.per_owner = namespaced, owner, per_owner
        self.plural, self.api_version = f"{name.lower()}s", f"{group}/v1".lstrip("/")
        self.number = 0  # set by `catalog`; it keeps the UIDs of different kinds apart

    def make(self, name: str, uid: str, namespace: str, metadata: Json, body: Json) -> Json:
        common = {
            "name": name,
            "uid": uid,
            "resourceVersion": str(FIRST_VERSION),
            "creationTimestamp": _CREATED,
            "labels": _LABELS | {"app.kubernetes.io/name": f"app-{namespace}"},
            "annotations": {"example.com/checksum": "c" * 64},
            "managedFields": _MANAGED_FIELDS,
        }
        scope = {"namespace": namespace} if self.namespaced else {}
        return {"apiVersion": self.api_version, "kind": self.name, "metadata": common | scope | metadata, **body}

    def reference(self, name: str, uid: str) -> Json:
        identity = {"apiVersion": self.api_version, "kind": self.name, "name": name, "uid": uid}
        return identity | {"controller": True, "blockOwnerDeletion": True}

    def render(self, cluster: int, index: int, metadata_only: bool, owner: int | None = None) -> bytes:
        owner = index // self.per_owner if owner is None else owner
        return self._template[metadata_only] % {
            b"cluster": cluster,
            b"namespace": owner % NAMESPACES,
            b"index": index,
            b"index_hash": _scatter(index),
            b"owner": owner,
            b"owner_hash": _scatter(owner),
        }

    def indexes(self, namespace: str | None) -> Sequence[int]:
        """Return the indexes of the calm objects in one namespace, or in all."""
        if namespace is None:
            return range(self.count)
        if not (number := namespace.removeprefix("ns-")).isdecimal():
            return ()
        starts = range(int(number) * self.per_owner, self.count, NAMESPACES * self.per_owner)
        return [index for start in starts for index in range(start, min(start + self.per_owner, self.count))]

    def index_of(self, name: str, namespace: str | None) -> int | None:
        number = name.removeprefix(f"{self.name.lower()}-")
        if not number.isdecimal() or (index := int(number)) >= self.count:
            return None
        return index if namespace in (None, f"ns-{index // self.per_owner % NAMESPACES}") else None

    @cached_property
    def _template(self) -> Encoded:
        owners = {"ownerReferences": [self.owner.reference(*self.owner._identity("owner"))]} if self.owner else {}
        return Encoded.of(self.make(*self._identity("index"), "ns-%(namespace)d", owners, self.body))

    def _identity(self, key: str) -> tuple[str, str]:
        """Return templates for a name and a UID."""
        return f"{self.name.lower()}-%({key})d", f"%({key}_hash)08x-{self.number:04x}-4bbb-%(cluster)04x-%({key})012d"


def _scatter(index: int) -> int:
    """Spread UIDs as real ones are spread. In order, they would make the database's indexes unrealistically cheap."""
    return index * 2654435761 % 2**32


def catalog(objects: int, kinds: int) -> list[Kind]:
    """Return about this many kinds. Pods, ConfigMaps and custom resources are in the ratio 4:4:2."""
    pods = objects * 4 // 10
    owners = -(-pods // _PODS_PER_OWNER)
    deployments = Kind("apps", "Deployment", owners, _WORKLOAD)
    replica_sets = Kind("apps", "ReplicaSet", owners, _WORKLOAD, owner=deployments)
    running = {"spec": _POD_SPEC | {"nodeName": "node-0"}, "status": {"phase": "Running"}}
    found = [
        deployments,
        replica_sets,
        Kind("", "Pod", pods, running, owner=replica_sets, per_owner=_PODS_PER_OWNER),
        Kind("", "Node", 1, {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}, namespaced=False),
        *(Kind(group, name) for group, names in _EMPTY_NAMESPACED.items() for name in names),
        *(Kind(group, name, namespaced=False) for group, names in _EMPTY_CLUSTER_SCOPED.items() for name in names),
    ]
    custom = max(1, kinds - len(found) - 1)
    found += [Kind(GROUP, f"Thing{n}", objects // 5 // custom, {"spec": {"size": 1}}) for n in range(custom)]
    found.append(Kind("", "ConfigMap", objects - sum(kind.count for kind in found), {"data": {"key": "value"}}))
    for number, kind in enumerate(found):
        kind.number = number
    return found
