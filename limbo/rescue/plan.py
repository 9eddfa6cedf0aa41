"""Decides what a rescue must switch off and save, and what it cannot save."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from limbo import kinds
from limbo.diagnosis.core import text, unstructured
from limbo.diagnosis.core.cluster_object import ClusterObject, Unreadable
from limbo.diagnosis.core.context import Context, Missing, sort_key
from limbo.diagnosis.core.facts import Destroys, facts_of
from limbo.diagnosis.core.kubectl import limbo_command
from limbo.diagnosis.core.results import ObjectLoss
from limbo.diagnosis.queries import (
    CLAIMS,
    SNAPSHOT,
    SNAPSHOT_CONTENT,
    TOKEN_OF,
    crd_of,
    deleted_with,
    losses_in,
    mounting_pods,
    namespace_of,
    replica_pods,
    store_of,
)
from limbo.records import Json, ObjectRecord, ObjectRef
from limbo.rescue.manifests import JOB, manifest_of, pinned_claim, rebound_snapshot

STILL_DESTROYS = "Do not let this deletion finish. It would still destroy the data above."

# Kubernetes creates these by itself.
_DEFAULT_OBJECTS = ((kinds.SERVICE_ACCOUNT, "default"), (kinds.CONFIG_MAP, "kube-root-ca.crt"))
_GENERATED_KINDS = (kinds.ENDPOINTS, kinds.ATTACHMENT)


@dataclass
class Rescue:
    """What to do about one deletion. The target has no UID if it is already deleted."""

    target: ObjectRef
    terminating: bool
    deleted: Mapping[str, ObjectRecord]  # all that is deleted with the target, once the switches are set
    enclosing: ObjectRef | None = None  # a Terminating namespace or CRD, in which it cannot be created again
    other_claims: list[ObjectRef] = field(default_factory=list)  # those that are deleted if the pods stop
    switches: list[ObjectLoss] = field(default_factory=list)  # the losses that a setting prevents
    unprotected: list[ObjectLoss] = field(default_factory=list)  # destroyed if the deletion finishes, whatever is done
    unknown_cleanups: list[str] = field(default_factory=list)  # finalizers
    manifests: dict[ObjectRef, Json] = field(default_factory=dict)
    volumes: dict[ObjectRef, ObjectRef] = field(default_factory=dict)  # the PersistentVolume of each claim
    pods_to_stop: list[tuple[ObjectRecord, ObjectRecord]] = field(default_factory=list)  # each with its workload
    secrets: list[ObjectRef] = field(default_factory=list)  # Limbo never reads their values
    warnings: list[str] = field(default_factory=list)  # about what is already gone, or cannot be saved
    unreadable_kinds: list[str] = field(default_factory=list)  # these could hold more objects

    @property
    def is_safe(self) -> bool:
        """True if the deletion is known to destroy nothing once the switches are set."""
        return not (self.unprotected or self.unknown_cleanups or self.unreadable_kinds or self.enclosing)

    @property
    def why_no_steps(self) -> str:
        """The steps finish the deletion, so there are none while that is known to destroy something."""
        if self.unprotected:
            return STILL_DESTROYS
        if not self.enclosing:
            return ""
        return (
            f"{text.named(self.enclosing)} is Terminating too, so the object cannot be created again yet, and other "
            f"data may be at risk. Run `{limbo_command('rescue', self.enclosing)}` before you stop any pod."
        )

    @property
    def notes(self) -> list[str]:
        """Sentences about what is already lost, unknown or not saved."""
        notes = self.warnings.copy()
        if self.other_claims:
            names = text.backticked([ref.name for ref in self.other_claims], 8)
            notes.append(f"Stopping the pods also deletes these claims, so the rescue includes them: {names}.")
        if self.unknown_cleanups:
            notes.append(f"Limbo knows no setting that stops the cleanup of {text.backticked(self.unknown_cleanups)}.")
        if self.unreadable_kinds:
            notes.append(
                f"Limbo cannot read {text.backticked(self.unreadable_kinds, 8)}. Those are neither kept nor saved."
            )
        if self.secrets:
            secrets = text.counted(len(self.secrets), "Secret")
            notes.append(f"Limbo never reads the values of Secrets. Save the {secrets} yourself, now.")
        return notes


def plan_rescue(context: Context, target: ObjectRef) -> Rescue:
    """The target may already be deleted. The volumes of its claims can outlive it."""
    record = context.find(target.group_kind, target.namespace, target.name)
    roots = [record, *_bound_claim(context, record)] if record else []
    namespaces = (target.namespace, *(root.namespace for root in roots))
    namespaces_and_crd = [crd_of(context, target.group_kind), *(namespace_of(context, name) for name in namespaces)]
    enclosing = next((obj.ref for obj in namespaces_and_crd if obj and obj.deletion_timestamp), None)
    terminating = bool(not record or record.deletion_timestamp or enclosing)
    deleted, other_claims = deleted_with(context, roots, switched=True), list[ObjectRecord]()
    while not enclosing and (more := _claims_deleted_with_pods(context, deleted)):
        other_claims += more
        deleted = deleted_with(context, [*roots, *other_claims], switched=True)
    rescue = Rescue(record.ref if record else target, terminating, deleted, enclosing)
    rescue.other_claims = [claim.ref for claim in other_claims]
    losses = losses_in(context, rescue.deleted.values())
    rescue.switches = [loss for loss in losses if loss.switch]
    rescue.unprotected = [loss for loss in losses if not loss.switch]
    rescue.unknown_cleanups = list(losses.undescribed)
    for obj in sorted(rescue.deleted.values(), key=sort_key):
        if _needs_manifest(context, obj, rescue):
            _save(context, obj, rescue)
    for pod, owner in _pods_to_stop(context, rescue):
        rescue.pods_to_stop.append((pod, owner))
        if owner is pod and _needs_manifest(context, pod, rescue):
            _save(context, pod, rescue)
    _add_released_volumes(context, rescue)
    rescue.terminating |= target.group_kind == kinds.PV and any(not claim.uid for claim in rescue.volumes)
    if record and record.group_kind == kinds.NAMESPACE:
        rescue.unreadable_kinds = context.unreadable_kinds(record.name)
    if record and record.deletion_timestamp and record.group_kind in (kinds.NAMESPACE, kinds.CRD):
        rescue.warnings.append(
            f"Kubernetes has already begun to delete the objects of {text.named(target)}. Those that are gone are not "
            "saved. Restore them from version control or a backup."
        )
    return rescue


def _bound_claim(context: Context, volume: ObjectRecord) -> list[ObjectRecord]:
    """A Terminating volume can be replaced only together with its claim."""
    full = context.get_full(volume) if volume.group_kind == kinds.PV else None
    uid = unstructured.string(full, "spec", "claimRef", "uid")
    return list(context.records(kinds.PVC, uid=uid)) if uid else []


def _workload_of(context: Context, record: ObjectRecord) -> ObjectRecord:
    """Return the object that creates a pod, or the pod itself if there is none."""
    for _ in range(2):  # a ReplicaSet and its Deployment, or a Job and its CronJob
        owners = (context.records(owner.group_kind, uid=owner.uid) for owner in record.owners if owner.controller)
        record = record if record.group_kind in kinds.WORKLOADS else next((one[0] for one in owners if one), record)
    return record


def _pods_that_mount(context: Context, claims: Iterable[ObjectRef]) -> list[ObjectRecord]:
    pods = (pod.record for claim in claims for pod in mounting_pods(ClusterObject(context, claim)))
    return list({pod.uid: pod for pod in pods if pod}.values())


def _claims_deleted_with_pods(context: Context, deleted: Mapping[str, ObjectRecord]) -> Sequence[ObjectRecord]:
    """Return the other claims that would be deleted if the steps stopped the pods that use the deleted ones.

    The steps scale a whole workload to zero, and its pods may be all that protects another claim.
    """
    found: dict[str, ObjectRecord] = {}
    with suppress(Unreadable):  # `_pods_to_stop` reports it
        pods = _pods_that_mount(context, (one.ref for one in deleted.values() if one.group_kind == kinds.PVC))
        for workload in {(owner := _workload_of(context, pod)).uid: owner for pod in pods}.values():
            stopped = {pod.uid for pod in (*pods, *replica_pods(context, workload.ref))}
            scaled_away = _deleted_on_scale_down(context, workload)
            for claim in context.records(kinds.PVC, namespace=workload.namespace):
                would_be_deleted = claim.deletion_timestamp or claim.name.rpartition("-")[0] in scaled_away
                if would_be_deleted and any(pod.uid in stopped for pod in _pods_that_mount(context, [claim.ref])):
                    found[claim.uid] = claim
    return sorted((claim for uid, claim in found.items() if uid not in deleted), key=sort_key)


def _deleted_on_scale_down(context: Context, workload: ObjectRecord) -> set[str]:
    """Return the names, without their ordinal, of the claims that a StatefulSet deletes with a replica."""
    spec = unstructured.dig(context.get_full(workload), "spec") if workload.group_kind == kinds.STATEFUL_SET else None
    if unstructured.string(spec, "persistentVolumeClaimRetentionPolicy", "whenScaled") != "Delete":
        return set()
    templates = unstructured.items(spec, "volumeClaimTemplates")
    return {f"{unstructured.string(template, 'metadata', 'name')}-{workload.name}" for template in templates}


def _pods_to_stop(context: Context, rescue: Rescue) -> Iterator[tuple[ObjectRecord, ObjectRecord]]:
    """Yield the pods that keep the claims Terminating, and that the deletion itself does not stop."""
    try:
        pods = _pods_that_mount(context, rescue.volumes)
    except Unreadable:
        rescue.warnings.append("Limbo cannot read pods. Stop the pods that use the claims yourself.")
        return
    yield from ((pod, _workload_of(context, pod)) for pod in pods if pod.uid not in rescue.deleted)


def _needs_manifest(context: Context, record: ObjectRecord, rescue: Rescue) -> bool:
    kind = record.group_kind
    if record.uid == rescue.target.uid or kind in CLAIMS:
        return True
    if kind in _GENERATED_KINDS or (kind, record.name) in _DEFAULT_OBJECTS or TOKEN_OF in record.annotations:
        return False
    # An owner creates its dependents again, but would not adopt the external resource that one of them stands for.
    external = any(facts_of(Destroys, kind, finalizer) for finalizer in record.finalizers)
    if any(owner.controller for owner in record.owners) and not external:
        return False
    status = unstructured.dig(context.get_full(record), "status") if kind in (kinds.POD, JOB) else None
    # A finished pod or Job would run a second time.
    return not (
        unstructured.string(status, "phase") in ("Succeeded", "Failed") or unstructured.dig(status, "completionTime")
    )


def _save(context: Context, record: ObjectRecord, rescue: Rescue) -> None:
    ref, name = record.ref, text.qualified(record.ref)
    if record.group_kind == kinds.SECRET:
        rescue.secrets.append(ref)
        return
    if not (live := context.get_full(record)):
        rescue.warnings.append(
            f"{name} is not saved: {'Limbo cannot read it' if live is Missing.UNREADABLE else 'it is gone'}."
        )
        return
    manifest = manifest_of(ref, live)
    store = store_of(context, record) if record.group_kind in CLAIMS else None
    if store and record.group_kind == SNAPSHOT:
        manifest, content = rebound_snapshot(manifest, store)
        rescue.manifests[unstructured.ref_of(content, SNAPSHOT_CONTENT)] = content
    elif store:
        manifest, rescue.volumes[ref] = pinned_claim(manifest, store), unstructured.ref_of(store, kinds.PV)
    elif store is Missing.NOT_FOUND and (volume := (manifest.get("spec") or {}).pop("volumeName", None)):
        rescue.warnings.append(f"The volume `{volume}` of {name} no longer exists. Its data is already lost.")
    rescue.manifests[ref] = manifest


def _released_volumes(context: Context, target: ObjectRef) -> Iterator[tuple[ObjectRef, Json]]:
    """Yield the claims of the target that are already deleted, each with the volume that still exists."""
    if target.group_kind not in (kinds.PVC, kinds.NAMESPACE, kinds.PV):
        return
    for volume in context.list_full(kinds.PV) or ():
        claim_field = partial(unstructured.string, volume, "spec", "claimRef")
        claim = ObjectRef("v1", kinds.PVC.kind, claim_field("namespace"), claim_field("name"))
        wanted = {kinds.PVC: claim.path, kinds.NAMESPACE: claim.namespace, kinds.PV: volume["metadata"]["name"]}
        if (
            wanted[target.group_kind] == target.path
            and claim.name
            and context.is_absent(kinds.PVC, claim.namespace, claim.name)
        ):
            yield claim, volume


def _add_released_volumes(context: Context, rescue: Rescue) -> None:
    """Rebuild the claims that are gone. A claim's name may have had several volumes, and the newest one is used."""
    released = _released_volumes(context, rescue.target)
    for claim, volume in sorted(
        released, key=lambda pair: unstructured.string(pair[1], "metadata", "creationTimestamp")
    ):
        ref = unstructured.ref_of(volume, kinds.PV)
        if older := rescue.volumes.get(claim):
            rescue.warnings.append(
                f"Volume `{older.name}` also belonged to a claim `{claim.path}`. The newer `{ref.name}` is used."
            )
        rescue.volumes[claim] = ref
        rescue.manifests[claim] = pinned_claim(manifest_of(claim, {"metadata": {}}), volume)
        if "deletionTimestamp" in volume["metadata"]:
            rescue.manifests[ref] = manifest_of(ref, volume)
        for loss in losses_in(context, context.records(kinds.PV, uid=ref.uid)):
            rescue.switches += [loss] if all(loss.key != other.key for other in rescue.switches) else []
            rescue.warnings.append(
                f"The claim of volume `{ref.name}` is gone, so its provisioner may already be deleting the data."
            )
        if claim.namespace and context.is_absent(kinds.NAMESPACE, None, claim.namespace):
            namespace = ObjectRef.namespace_called(claim.namespace)
            rescue.manifests[namespace] = manifest_of(namespace, {"metadata": {}})
