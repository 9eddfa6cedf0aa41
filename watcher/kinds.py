"""The built-in kinds that Limbo treats specially."""

from watcher.records import Kind

_RBAC = "rbac.authorization.k8s.io"
_ADMISSION = "admissionregistration.k8s.io"

NAMESPACE = Kind("", "Namespace")
NODE = Kind("", "Node")
POD = Kind("", "Pod")
SERVICE = Kind("", "Service")
SERVICE_ACCOUNT = Kind("", "ServiceAccount")
SECRET = Kind("", "Secret")
CONFIG_MAP = Kind("", "ConfigMap")
CLAIM = Kind("", "PersistentVolumeClaim")
VOLUME = Kind("", "PersistentVolume")
EVENT = Kind("", "Event")
LEASE = Kind("coordination.k8s.io", "Lease")
ENDPOINTS = Kind("", "Endpoints")
ENDPOINT_SLICE = Kind("discovery.k8s.io", "EndpointSlice")
ATTACHMENT = Kind("storage.k8s.io", "VolumeAttachment")
DEPLOYMENT = Kind("apps", "Deployment")
STATEFUL_SET = Kind("apps", "StatefulSet")
DAEMON_SET = Kind("apps", "DaemonSet")
ROLE = Kind(_RBAC, "Role")
CLUSTER_ROLE = Kind(_RBAC, "ClusterRole")
ROLE_BINDING = Kind(_RBAC, "RoleBinding")
CLUSTER_ROLE_BINDING = Kind(_RBAC, "ClusterRoleBinding")
CRD = Kind("apiextensions.k8s.io", "CustomResourceDefinition")
API_SERVICE = Kind("apiregistration.k8s.io", "APIService")
MUTATING_WEBHOOKS = Kind(_ADMISSION, "MutatingWebhookConfiguration")
VALIDATING_WEBHOOKS = Kind(_ADMISSION, "ValidatingWebhookConfiguration")
POLICY = Kind(_ADMISSION, "ValidatingAdmissionPolicy")
POLICY_BINDING = Kind(_ADMISSION, "ValidatingAdmissionPolicyBinding")

WORKLOADS = (DEPLOYMENT, STATEFUL_SET, DAEMON_SET)
ROLES = (ROLE, CLUSTER_ROLE)
BINDINGS = (ROLE_BINDING, CLUSTER_ROLE_BINDING)

# Read whole, for a Record's `detail`: they must be remembered after they go.
DETAILED = frozenset((*WORKLOADS, *ROLES, *BINDINGS))

# Never in the inventory: they change all the time, and are read on demand.
UNFOLLOWED = frozenset((EVENT, Kind("events.k8s.io", "Event"), LEASE))
