"""The kinds on which Kubernetes handles its own finalizers. People copy these finalizers to other kinds by mistake."""

from limbo import kinds
from limbo.diagnosis.core.cluster_object import ClusterObject
from limbo.diagnosis.core.facts import ANY_KIND, handled_only_on, unhandled

# kubernetes/kubernetes pkg/controller/volume/pvcprotection and pvprotection, and pkg/controller/job.
handled_only_on("Kubernetes", kinds.STORAGE_PROTECTION[kinds.PVC], kinds.PVC)
handled_only_on("Kubernetes", kinds.STORAGE_PROTECTION[kinds.PV], kinds.PV)
handled_only_on("Kubernetes", "batch.kubernetes.io/job-tracking", kinds.POD)


@unhandled(ANY_KIND, "kubernetes")
def in_metadata(obj: ClusterObject) -> str:
    """kubernetes/kubernetes pkg/controller/namespace/deletion/namespaced_resources_deleter.go edits only the spec."""
    return (
        "Kubernetes removes this finalizer from a Namespace's `spec.finalizers`, and never from `metadata.finalizers`."
    )
