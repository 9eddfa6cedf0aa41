"""The commands that finish a harmless deletion, and then bring its objects back."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from pathlib import PurePath
from typing import NamedTuple

from limbo import kinds
from limbo.diagnosis.core import text
from limbo.diagnosis.core.kubectl import kubectl, limbo_command, on
from limbo.diagnosis.queries import patch_command
from limbo.records import ObjectRecord, Workload
from limbo.rescue.manifests import file_name
from limbo.rescue.plan import Rescue

TIMEOUT = "--timeout=10m"

_UNBIND = {"spec": {"claimRef": {"uid": None, "resourceVersion": None}}}
_SECRET_MANIFEST = "{apiVersion, kind, type, data, metadata: (.metadata | {name, namespace, labels})}"


class RescueStep(NamedTuple):
    title: str
    why: str
    commands: list[str]


def save_secrets(rescue: Rescue, folder: PurePath) -> list[str]:
    """Return commands with which a person can add the Secrets to the saved manifests."""
    convert = shlex.join(("jq", _SECRET_MANIFEST))
    return [
        f"{on('get', ref, '-o', 'json')} | {convert} > {shlex.quote(str(folder / file_name(ref)))}"
        for ref in rescue.secrets
    ]


def _replicas(owner: ObjectRecord) -> int | None:
    return owner.detail.replicas if isinstance(owner.detail, Workload) else None


def restore_steps(rescue: Rescue, folder: PurePath) -> Iterator[RescueStep]:
    pods = rescue.pods_to_stop
    scalable = {owner.ref: replicas for _, owner in pods if (replicas := _replicas(owner))}
    others = {owner.ref: owner for pod, owner in pods if owner.ref not in scalable and owner is not pod}
    stop = [on("scale", ref, "--replicas=0") for ref in scalable]
    stop += [on("delete", pod.ref, "--ignore-not-found") for pod, owner in pods if owner.ref not in scalable]
    if stop:
        # A StatefulSet would replace a missing claim with an empty one, so it is not enough to delete its pod.
        why = "A claim stays Terminating while a pod uses it. This interrupts the application."
        if managed := [*others, *(owner.ref for _, owner in pods if owner.ref in scalable and owner.owners)]:
            why += f" First pause whatever manages {text.joined(list(map(text.named, managed)))}, or it may undo this."
        yield RescueStep("Stop the pods that use the data", why, stop)
    claims = [claim for claim in rescue.volumes if claim.uid] if rescue.target.group_kind == kinds.PV else []
    finish = [on("delete", claim, "--ignore-not-found", "--wait=false") for claim in claims]
    finish += [limbo_command("wait", ref, TIMEOUT) for ref in [rescue.target] if ref.uid]
    # Freeing a volume whose claim still exists would leave that claim Lost.
    finish += [on("wait", ref, "--for=delete", TIMEOUT) for ref in rescue.volumes if ref.uid and ref != rescue.target]
    if finish:
        why = "Kubernetes cannot cancel a deletion. If it is stuck, this command says why."
        yield RescueStep("Let the deletion finish", why, finish)
    if kept := [volume for volume in rescue.volumes.values() if volume not in rescue.manifests]:
        why = "This keeps each volume reserved for a claim with the same name."
        yield RescueStep("Free the volumes from their old claims", why, [patch_command(ref, _UNBIND) for ref in kept])
    apply = []
    for crd in (ref for ref in rescue.manifests if ref.group_kind == kinds.CRD):
        apply += [
            kubectl("apply", "--server-side", "-f", str(folder / file_name(crd))),
            on("wait", crd, "--for=condition=Established", TIMEOUT),
        ]
    apply.append(kubectl("apply", "--server-side", "-f", str(folder)))
    apply += [on("wait", claim, "--for=jsonpath={.status.phase}=Bound", TIMEOUT) for claim in rescue.volumes]
    why = "The volumes keep the reclaim policy Retain. Change it back once you have checked the data." * bool(
        rescue.volumes
    )
    yield RescueStep("Create the objects again", why, apply)
    if scalable:
        yield RescueStep(
            "Start the pods again", "", [on("scale", ref, f"--replicas={n}") for ref, n in scalable.items()]
        )
