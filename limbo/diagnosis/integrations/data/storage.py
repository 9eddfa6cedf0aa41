"""Kubernetes' storage protections, and those of the CSI sidecars and the snapshot controller.

The sidecars' repositories are in the kubernetes-csi organization. Nothing here declares `destroys`, because the engine
follows reclaim and deletion policies itself.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta
from functools import partial

from limbo import kinds
from limbo.diagnosis.core import unstructured
from limbo.diagnosis.core.cluster_object import ClusterObject
from limbo.diagnosis.core.facts import needs, unhandled, used_by, waits_for
from limbo.diagnosis.core.model import Relation
from limbo.records import GroupKind

SNAPSHOT = GroupKind("snapshot.storage.k8s.io", "VolumeSnapshot")
SNAPSHOT_CONTENT = GroupKind("snapshot.storage.k8s.io", "VolumeSnapshotContent")
GROUP_SNAPSHOT = GroupKind("groupsnapshot.storage.k8s.io", "VolumeGroupSnapshot")
GROUP_SNAPSHOT_CONTENT = GroupKind("groupsnapshot.storage.k8s.io", "VolumeGroupSnapshotContent")
ATTRIBUTES_CLASS = GroupKind("storage.k8s.io", "VolumeAttributesClass")
_SNAPSHOTS = "snapshot.storage.kubernetes.io"
_GROUP_SNAPSHOTS = "groupsnapshot.storage.kubernetes.io"
_ATTACHER = "external-attacher/*"
_RESTORING = "provisioner.storage.kubernetes.io/volumesnapshot-as-source-protection"
# Newer provisioners remove that finalizer from unused snapshots every 5 minutes.
_TWO_SWEEPS = timedelta(minutes=10)
_WHILE_BOUND = (kinds.STORAGE_PROTECTION[kinds.PV], "kubernetes.io/pv-controller", "external-provisioner.*", _ATTACHER)
_copied = partial(used_by, verb="being copied into", holds_data=True)
_bound = partial(used_by, verb="bound to", relation=Relation.BOUND_TO, holds_data=True)


@used_by(kinds.PVC, kinds.STORAGE_PROTECTION[kinds.PVC], verb="mounted by", holds_data=True)
def mounting_pods(claim: ClusterObject) -> list[ClusterObject]:
    """A pod uses its claims from the time that it is scheduled, even after it has finished."""

    def index() -> dict[str, list[ClusterObject]]:
        found = defaultdict(list)
        for pod in (pod for pod in claim.all(kinds.POD, claim.namespace) if pod.string("spec", "nodeName")):
            stopped = pod.dig("metadata", "deletionGracePeriodSeconds") == 0
            for volume in pod.items("spec", "volumes"):
                ephemeral = f"{pod.name}-{volume['name']}" if "ephemeral" in volume and not stopped else ""
                found[unstructured.string(volume, "persistentVolumeClaim", "claimName") or ephemeral].append(pod)
        return found

    return claim.context.memoize(("pods by claim", claim.namespace), index).get(claim.name, [])


def _referent(obj: ClusterObject, kind: GroupKind, field: str) -> list[ClusterObject]:
    other = obj.other(kind, *(obj.string("spec", field, key) for key in ("name", "namespace", "uid")))
    return [other] if other.full else []


@_bound(kinds.PV, *_WHILE_BOUND)
def bound_claim(volume: ClusterObject) -> list[ClusterObject]:
    return _referent(volume, kinds.PVC, "claimRef")


@used_by(
    kinds.PV,
    _ATTACHER,
    "external-provisioner.*",
    verb="attached to a node by",
    relation=Relation.ATTACHED_BY,
    holds_data=True,
)
def attachments(volume: ClusterObject) -> Iterator[ClusterObject]:
    """Both sidecars wait for the volume's attachments (external-attacher, csi_handler.go; external-provisioner).

    A bound volume is attached because its claim is in use, so its attachment is then only a symptom.
    """
    for attachment in volume.all(kinds.ATTACHMENT):
        attached = attachment.string("spec", "source", "persistentVolumeName") == volume.name
        if attached and (attachment.terminating or not bound_claim(volume)):
            yield attachment


@needs(kinds.ATTACHMENT, _ATTACHER)
def volume_and_credentials(attachment: ClusterObject) -> Iterator[ClusterObject]:
    """Detaching reads the volume and its Secret (external-attacher, pkg/controller/csi_handler.go)."""
    if name := attachment.string("spec", "source", "persistentVolumeName"):
        yield (volume := attachment.other(kinds.PV, name))
        if (secret := volume.follow(volume.dig("spec", "csi", "controllerPublishSecretRef"), kinds.SECRET)).name:
            yield secret


@used_by(ATTRIBUTES_CLASS, "kubernetes.io/vac-protection", verb="named by")
def claims_of_class(attributes: ClusterObject) -> Iterator[ClusterObject]:
    claims = attributes.all(kinds.PVC)
    return (claim for claim in claims if claim.string("spec", "volumeAttributesClassName") == attributes.name)


@_copied(kinds.PVC, "provisioner.storage.kubernetes.io/cloning-protection")
@_copied(SNAPSHOT, _RESTORING)
@_copied(SNAPSHOT, f"{_SNAPSHOTS}/volumesnapshot-as-source-protection")
def pending_copies(source: ClusterObject) -> Iterator[ClusterObject]:
    """A source stays while a claim made from it is Pending (external-provisioner, clone_controller.go)."""
    for claim in source.all(kinds.PVC, source.namespace):
        origin = claim.string("spec", "dataSource", "kind"), claim.string("spec", "dataSource", "name")
        if origin == (source.ref.kind, source.name) and claim.string("status", "phase") == "Pending":
            yield claim


@unhandled(SNAPSHOT, _RESTORING)
def abandoned_restore(snapshot: ClusterObject) -> str:
    """Older provisioners remove it only when a restore succeeds (external-provisioner, pkg/controller)."""
    begun = snapshot.record and snapshot.record.deletion_timestamp
    if not begun or not snapshot.context.deadline_passed(begun + _TWO_SWEEPS):
        return ""
    # A claim in another namespace can name it too, through `dataSourceRef`.
    for claim in snapshot.all(kinds.PVC):
        sources = (claim.follow(claim.dig("spec", field)) for field in ("dataSource", "dataSourceRef"))
        if claim.string("status", "phase") == "Pending" and snapshot.ref.path in (one.ref.path for one in sources):
            return ""
    return "The provisioner keeps it only while a claim is restored from this snapshot, and no such claim is left."


@_copied(kinds.PVC, f"{_SNAPSHOTS}/pvc-as-source-protection")
def unfinished_snapshots(claim: ClusterObject) -> Iterator[ClusterObject]:
    """A claim stays until each snapshot of it is ready (external-snapshotter, pkg/common-controller)."""
    for snapshot in claim.all(SNAPSHOT, claim.namespace):
        source = snapshot.string("spec", "source", "persistentVolumeClaimName")
        if source == claim.name and not snapshot.dig("status", "readyToUse"):
            yield snapshot


@waits_for(SNAPSHOT, f"{_SNAPSHOTS}/volumesnapshot-bound-protection", relation=Relation.BOUND_TO)
def terminating_content(snapshot: ClusterObject) -> Iterator[ClusterObject]:
    """A snapshot waits only for content that the controller deleted (external-snapshotter, pkg/common-controller)."""
    contents = (content for content in snapshot.all(SNAPSHOT_CONTENT) if content.terminating)
    return (content for content in contents if content.string("spec", "volumeSnapshotRef", "uid") == snapshot.ref.uid)


@_bound(SNAPSHOT_CONTENT, f"{_SNAPSHOTS}/volumesnapshotcontent-bound-protection")
def bound_snapshot(content: ClusterObject) -> Iterator[ClusterObject]:
    """A Terminating snapshot waits for its content, and not the other way round."""
    return (snapshot for snapshot in _referent(content, SNAPSHOT, "volumeSnapshotRef") if not snapshot.terminating)


@needs(SNAPSHOT_CONTENT, f"{_SNAPSHOTS}/volumesnapshotcontent-bound-protection")
def deletion_secret(content: ClusterObject) -> Iterator[ClusterObject]:
    """The sidecar needs the annotated Secret to delete a snapshot (external-snapshotter, pkg/sidecar-controller)."""
    name, namespace = (content.annotation(f"{_SNAPSHOTS}/deletion-secret-{key}") for key in ("name", "namespace"))
    own = content.string("status", "snapshotHandle") and not content.string("status", "volumeGroupSnapshotHandle")
    if name and namespace and own and content.string("spec", "deletionPolicy") == "Delete":
        yield content.other(kinds.SECRET, name, namespace)


@used_by(
    SNAPSHOT,
    f"{_SNAPSHOTS}/volumesnapshot-in-group-protection",
    verb="a member of",
    holds_data=True,
    advice="A member can only be deleted with its whole group. Deleting the group deletes all of its snapshots.",
)
def group_of_member(snapshot: ClusterObject) -> list[ClusterObject]:
    """A member stays while its group snapshot exists (external-snapshotter, pkg/common-controller)."""
    group = snapshot.other(GROUP_SNAPSHOT, snapshot.string("status", "volumeGroupSnapshotName"))
    return [group] if group.full else []


@waits_for(GROUP_SNAPSHOT, f"{_GROUP_SNAPSHOTS}/volumegroupsnapshot-bound-protection", relation=Relation.BOUND_TO)
def terminating_group_content(group: ClusterObject) -> Iterator[ClusterObject]:
    """A group snapshot waits for its content, but not for its members (external-snapshotter, pkg/common-controller)."""
    contents = (content for content in group.all(GROUP_SNAPSHOT_CONTENT) if content.terminating)
    return (content for content in contents if content.string("spec", "volumeGroupSnapshotRef", "uid") == group.ref.uid)
