"""The typed summary of an object that the watcher and the commands keep in place of the full object."""

from __future__ import annotations

import json
from collections.abc import Iterable
from datetime import datetime, timedelta
from enum import StrEnum
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

Json = dict[str, Any]

KAPP_APP = "kapp.k14s.io/app"
HELM_RELEASE = "meta.helm.sh/release-name"
HELM_NAMESPACE = "meta.helm.sh/release-namespace"
HELM_POLICY = "helm.sh/resource-policy"
SDK_OWNER = "operator-sdk/primary-resource"
SDK_OWNER_KIND = "operator-sdk/primary-resource-type"


class GroupKind(NamedTuple):
    """An API group and a kind, without a version."""

    group: str
    kind: str

    @classmethod
    @lru_cache(4096)  # called dozens of times for each object that is diagnosed
    def of(cls, api_version: str, kind: str) -> GroupKind:
        return cls(api_version.rpartition("/")[0], kind)

    def __str__(self) -> str:
        return f"{self.kind}.{self.group}" if self.group else self.kind


class APIResource(Struct, frozen=True, omit_defaults=True):
    """How the API server serves a kind, in the one version chosen for it."""

    group: str
    version: str
    kind: str
    plural: str
    namespaced: bool
    verbs: tuple[str, ...] = ()
    short_names: tuple[str, ...] = ()
    other_versions: tuple[str, ...] = ()

    @property
    def group_kind(self) -> GroupKind:
        return GroupKind(self.group, self.kind)

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    @property
    def name(self) -> str:
        """The name that kubectl and RBAC errors use, such as `deployments.apps`."""
        return f"{self.plural}.{self.group}" if self.group else self.plural

    def path(self, namespace: str | None = None, name: str | None = None) -> str:
        """The URL's path, not yet percent-encoded."""
        root = f"/apis/{self.api_version}" if self.group else f"/api/{self.version}"
        scope = f"/namespaces/{namespace}" if namespace and self.namespaced else ""
        return f"{root}{scope}/{self.plural}" + (f"/{name}" if name else "")


class ObjectRef(Struct, frozen=True):
    """Names an object. The UID is empty for one that is known only by name."""

    api_version: str
    kind: str
    namespace: str | None
    name: str
    uid: str = ""

    @classmethod
    def namespace_called(cls, name: str) -> ObjectRef:
        return cls("v1", "Namespace", None, name)

    @property
    def group_kind(self) -> GroupKind:
        return GroupKind.of(self.api_version, self.kind)

    @property
    def scope(self) -> str | None:
        """The namespace that decides which team may see the object. For a Namespace, that is its own name."""
        return self.name if (self.api_version, self.kind) == ("v1", "Namespace") else self.namespace

    @property
    def path(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    def __str__(self) -> str:
        return f"{self.kind} {self.path}"


class OwnerReference(Struct, frozen=True, omit_defaults=True, gc=False):
    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool = False
    block_owner_deletion: bool = field(default=False, name="blocks")

    @property
    def group_kind(self) -> GroupKind:
        return GroupKind.of(self.api_version, self.kind)


class Workload(Struct, frozen=True, tag="workload"):
    """A workload's spec. Its status is left out, so that a rollout's progress writes nothing."""

    account: str
    replicas: int | None  # a DaemonSet has none
    images: tuple[str, ...] = ()
    pod_labels: dict[str, str] = {}


class PolicyRule(Struct, frozen=True, omit_defaults=True, gc=False):
    groups: tuple[str, ...] = ()
    resources: tuple[str, ...] = ()
    verbs: tuple[str, ...] = ()
    names: tuple[str, ...] = ()


class Role(Struct, frozen=True, tag="role"):
    rules: tuple[PolicyRule, ...] = ()


class Subject(Struct, frozen=True, gc=False):
    kind: str
    name: str
    namespace: str | None = None


class Binding(Struct, frozen=True, tag="binding"):
    role_kind: str
    role_name: str
    subjects: tuple[Subject, ...] = ()


class ObjectRecord(Struct, frozen=True, omit_defaults=True, gc=False):
    """The fields that Limbo keeps of one object. It has no resourceVersion, so a status update does not change it."""

    uid: str
    api_version: str
    kind: str
    name: str
    created: datetime
    namespace: str | None = None
    deletion_timestamp: datetime | None = field(default=None, name="deletion")  # for a pod, the deadline
    grace_seconds: int = field(default=0, name="grace")
    finalizers: tuple[str, ...] = ()
    owners: tuple[OwnerReference, ...] = ()
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}  # only those on an allow-list
    # The field manager that added each finalizer. HELM_POLICY is a key too, if Helm did not write that annotation.
    managers: dict[str, str] = {}
    creator: str = ""  # the field manager of its owner references; empty if it has none
    detail: Workload | Role | Binding | None = None

    @property
    def group_kind(self) -> GroupKind:
        return GroupKind.of(self.api_version, self.kind)

    @property
    def ref(self) -> ObjectRef:
        return ObjectRef(self.api_version, self.kind, self.namespace, self.name, self.uid)

    @property
    def deletion_requested_at(self) -> datetime | None:
        """When its deletion was requested."""
        return self.deletion_timestamp and self.deletion_timestamp - self.grace_period

    @property
    def grace_period(self) -> timedelta:
        """The grace period, capped at 292 years. The API server accepts more, but cannot calculate with it."""
        return timedelta(seconds=min(max(self.grace_seconds, 0), 2**63 // 10**9))

    @property
    def kept_by_helm(self) -> bool:
        """True if an uninstall keeps it. Helm reads the policy from its stored manifest, and not from the object."""
        return self.annotations.get(HELM_POLICY, "").strip().lower() == "keep" and HELM_POLICY not in self.managers

    @property
    def tracking_key(self) -> str:
        """An indexable key for the Helm release, kapp app or Operator SDK owner that the object belongs to."""
        if owner := self.annotations.get(SDK_OWNER):
            return f"sdk:{self.annotations.get(SDK_OWNER_KIND, '')}:{owner}"
        if release := self.annotations.get(HELM_RELEASE):
            return f"helm:{self.annotations.get(HELM_NAMESPACE, '')}/{release}"
        if app := self.labels.get(KAPP_APP):
            return f"kapp:{app}"
        return ""


class DeletedObject(Struct, frozen=True):
    """A deleted object, in its last known state."""

    record: ObjectRecord
    at: datetime
    witnessed: bool = True  # False if it was deleted while Limbo was offline; `at` is then when that was noticed
    held: tuple[str, ...] = ()  # every finalizer that it had while it was Terminating


class BlindSpotCode(StrEnum):
    ERROR = "error"
    FORBIDDEN = "forbidden"
    NOT_SERVED = "not-served"


class BlindSpot(Struct, frozen=True):
    """What could not be read. `kind` is empty when discovery failed for a whole group."""

    group: str
    kind: str
    resource: str  # the name to display, such as `secrets` or `metrics.k8s.io/v1beta1`
    reason: str
    excluded: bool = False  # by the config file, so it causes no alert and does not change the exit code
    code: BlindSpotCode = BlindSpotCode.ERROR

    @classmethod
    def of(
        cls, resource: APIResource, reason: str, code: BlindSpotCode = BlindSpotCode.ERROR, excluded: bool = False
    ) -> BlindSpot:
        return cls(resource.group, resource.kind, resource.name, reason, excluded, code)


def read_rules(names: Iterable[str]) -> list[str]:
    """Return the ClusterRole rules that let Limbo read resources such as `deployments.apps`, as lines of YAML."""
    groups: dict[str, list[str]] = {}
    for plural, _, group in (name.partition(".") for name in sorted(names)):
        groups.setdefault(group, []).append(plural)
    return [
        f"- {{apiGroups: {json.dumps([group])}, resources: {json.dumps(plurals)}, verbs: [list, watch]}}"
        for group, plurals in sorted(groups.items())
    ]


class AccessReview(Struct, frozen=True):
    """The attributes of a SubjectAccessReview for a ServiceAccount."""

    account_namespace: str
    account: str
    verb: str
    group: str
    resource: str
    namespace: str | None = None
    name: str | None = None
    subresource: str = ""

    @property
    def cluster_wide(self) -> AccessReview:
        return replace(self, namespace=None, name=None)

    @property
    def user(self) -> str:
        return f"system:serviceaccount:{self.account_namespace}:{self.account}"

    @property
    def user_groups(self) -> tuple[str, ...]:
        return "system:serviceaccounts", f"system:serviceaccounts:{self.account_namespace}", "system:authenticated"


class Container(NamedTuple):
    """A container whose log is wanted."""

    namespace: str
    pod: str
    name: str
    previous: bool = False  # its run before the last restart


class DryRun(Struct, frozen=True):
    """The API server's response to a dry run."""

    status: int
    message: str = ""

    @property
    def passed(self) -> bool:
        return self.status < 300
