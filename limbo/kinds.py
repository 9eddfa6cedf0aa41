"""The built-in kinds that Limbo treats specially."""

from limbo.records import APIResource, GroupKind

_RBAC = "rbac.authorization.k8s.io"
_ADMISSION = "admissionregistration.k8s.io"

NAMESPACE = GroupKind("", "Namespace")
NODE = GroupKind("", "Node")
POD = GroupKind("", "Pod")
SERVICE = GroupKind("", "Service")
SERVICE_ACCOUNT = GroupKind("", "ServiceAccount")
SECRET = GroupKind("", "Secret")
CONFIG_MAP = GroupKind("", "ConfigMap")
PVC = GroupKind("", "PersistentVolumeClaim")
PV = GroupKind("", "PersistentVolume")
EVENT = GroupKind("", "Event")
LEASE = GroupKind("coordination.k8s.io", "Lease")
ENDPOINTS = GroupKind("", "Endpoints")
ENDPOINT_SLICE = GroupKind("discovery.k8s.io", "EndpointSlice")
ATTACHMENT = GroupKind("storage.k8s.io", "VolumeAttachment")
DEPLOYMENT = GroupKind("apps", "Deployment")
STATEFUL_SET = GroupKind("apps", "StatefulSet")
DAEMON_SET = GroupKind("apps", "DaemonSet")
ROLE = GroupKind(_RBAC, "Role")
CLUSTER_ROLE = GroupKind(_RBAC, "ClusterRole")
ROLE_BINDING = GroupKind(_RBAC, "RoleBinding")
CLUSTER_ROLE_BINDING = GroupKind(_RBAC, "ClusterRoleBinding")
CRD = GroupKind("apiextensions.k8s.io", "CustomResourceDefinition")
API_SERVICE = GroupKind("apiregistration.k8s.io", "APIService")
MUTATING_WEBHOOKS = GroupKind(_ADMISSION, "MutatingWebhookConfiguration")
VALIDATING_WEBHOOKS = GroupKind(_ADMISSION, "ValidatingWebhookConfiguration")
POLICY = GroupKind(_ADMISSION, "ValidatingAdmissionPolicy")
POLICY_BINDING = GroupKind(_ADMISSION, "ValidatingAdmissionPolicyBinding")

WORKLOADS = (DEPLOYMENT, STATEFUL_SET, DAEMON_SET)
ROLES = (ROLE, CLUSTER_ROLE)
BINDINGS = (ROLE_BINDING, CLUSTER_ROLE_BINDING)

# The finalizers that keep a claim or a volume while it is in use.
STORAGE_PROTECTION = {PVC: "kubernetes.io/pvc-protection", PV: "kubernetes.io/pv-protection"}

# These are read in full, to fill `ObjectRecord.detail`. Diagnosis needs their spec even after they are deleted.
SPEC_RETAINED = frozenset((*WORKLOADS, *ROLES, *BINDINGS))

# OpenShift serves each of these objects under a second kind, with the same UID (openshift-apiserver, each proxy.go).
ALIASES = {
    GroupKind("project.openshift.io", "Project"): NAMESPACE,
    **{GroupKind("authorization.openshift.io", kind.kind): kind for kind in (*ROLES, *BINDINGS)},
}
# These are entries of an ImageStream, and all have its UID.
_IMAGE_TAGS = (GroupKind("image.openshift.io", "ImageStreamTag"), GroupKind("image.openshift.io", "ImageTag"))

# These are never stored, and are read on demand. Events and Leases change constantly. The rest are copies.
NOT_WATCHED = frozenset((EVENT, GroupKind("events.k8s.io", "Event"), LEASE, *ALIASES, *_IMAGE_TAGS))


def is_tracked(resource: APIResource) -> bool:
    """Return True if a scan lists this kind. One that cannot be deleted, such as a metric, never blocks a deletion."""
    return resource.group_kind not in NOT_WATCHED and "list" in resource.verbs and "delete" in resource.verbs


KUBE_SYSTEM = "kube-system"  # a namespace that cannot be deleted, so its UID identifies the cluster
