"""Detects that a finalizer was removed, or a pod was deleted, by someone other than its controller.

The watches of different kinds are not in step, so the inventory may still have the user, node or contents that have
just gone. Whatever proves a forced deletion is therefore read from the API server.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

from msgspec.structs import replace

from limbo import kinds
from limbo.diagnosis.core import unstructured
from limbo.diagnosis.core.causes import CauseCode, Trait
from limbo.diagnosis.core.model import (
    CATCHING_UP,
    Cause,
    Confidence,
    Controller,
    ControllerStatus,
    Diagnosis,
    Relation,
    State,
)
from limbo.diagnosis.engine import Engine
from limbo.diagnosis.queries import (
    FOREGROUND,
    KUBERNETES,
    ORPHAN,
    analyze,
    deletable_contents,
    is_stopping,
    pause_confidence,
)
from limbo.diagnosis.remedies.nodes.taint_node import OUT_OF_SERVICE
from limbo.records import Json, ObjectRecord, ObjectRef

JUST_NOW = timedelta(seconds=2)
# Stands in for a finalizer: a pod stays until its kubelet confirms that it has stopped.
KUBELET = "kubelet"
CONTENTS_READ = 5


class Forced(NamedTuple):
    finalizer: str
    certain: bool
    why: str  # everyone who may see the finding reads this, so it names no other object
    plan: int | None = None


def removed(before: Diagnosis, record: ObjectRecord | None) -> list[str]:
    """Return what held the object at its last diagnosis, and no longer does. `record` is None if it was deleted."""
    names = [name for name in before.finalizers if not record or name not in record.finalizers]
    kind = before.object.group_kind
    if kind == kinds.NAMESPACE and not record:
        names += [KUBERNETES, *(cause.finalizer for cause in _own(before) if cause.finalizer)]
    if kind == kinds.POD and not (record and is_stopping(record)):
        names += [KUBELET for cause in _own(before) if not cause.finalizer]
    return list(dict.fromkeys(names))


def by_plan(name: str, plan: int) -> Forced:
    did = "force-deleted the pod" if name == KUBELET else f"removed `{name}`"
    return Forced(name, True, f"Limbo's plan {plan} {did}.", plan)


def _own(before: Diagnosis) -> Iterator[Cause]:
    return (cause for cause in before.causes if cause.at.uid == before.object.uid)


@dataclass(frozen=True)
class Removal:
    """One finalizer that has left an object."""

    engine: Engine  # with an empty cache: a controller can restart and finish before the watcher reports that
    before: Diagnosis
    last: ObjectRecord
    name: str
    unchanged: bool  # the object's record is the one that `before` was made from
    catching_up: bool  # a fix has just removed its real cause

    def judge(self) -> Forced | None:
        if self.name == KUBELET:
            return self._pod()
        if self.name == KUBERNETES and self.last.group_kind == kinds.NAMESPACE:
            return self._namespace()
        if self.name == kinds.STORAGE_PROTECTION.get(self.last.group_kind):
            return self._protection()
        causes = [cause for cause in _own(self.before) if cause.finalizer == self.name]
        found = [forced for cause in causes if (forced := self._finalizer(cause))] if causes else [self._waiting()]
        return max(filter(None, found), key=lambda forced: forced.certain, default=None)

    def _certainly(self, why: str) -> Forced:
        return Forced(self.name, True, f"Someone removed `{self.name}` while {why}.")

    def _possibly(self, what: str = "") -> Forced | None:
        if self.before.state is not State.STUCK or self.catching_up:
            return None
        return Forced(self.name, False, f"{what or f'`{self.name}` was removed'} while the cause still seemed to hold.")

    def _live(self, ref: ObjectRef | None) -> Json:
        """Return the object if the API server still has it, and otherwise an empty one."""
        found = ref and self.engine.context.get(ref.group_kind, ref.namespace, ref.name)
        return found if ref and found and ref.uid in ("", found["metadata"].get("uid", ref.uid)) else {}

    def _pod(self) -> Forced | None:
        for cause in _own(self.before):
            if cause.code is CauseCode.UNEXPLAINED:
                return self._possibly("The pod was deleted")
            # Kubernetes itself deletes the pods of a node that is deleted or out of service.
            if cause.code is CauseCode.NODE_LOST and (node := self._live(cause.culprit)):
                taints = [taint.get("key") for taint in unstructured.items(node, "spec", "taints")]
                if unstructured.condition(node, "Ready").get("status") != "True" and OUT_OF_SERVICE not in taints:
                    why = "Someone force-deleted the pod while its node was not Ready. It may still be running there."
                    return Forced(KUBELET, True, why)
        return None

    def _namespace(self) -> Forced | None:
        contents = deletable_contents(self.engine.context, self.last.name)
        # A newer object may belong to a new namespace with the same name.
        older = [obj for obj in contents if obj.created <= self.before.since and obj.group_kind != kinds.EVENT]
        stuck_first = sorted(older, key=lambda obj: not obj.finalizers)
        if any(self._live(obj.ref) for obj in stuck_first[:CONTENTS_READ]):
            return Forced(self.name, True, "Someone finalized the namespace while it still contained objects.")
        apis = (self._live(cause.culprit) for cause in _own(self.before) if cause.code is CauseCode.API_UNAVAILABLE)
        if any(unstructured.condition(api, "Available").get("status") == "False" for api in apis):
            return Forced(self.name, True, "Someone finalized the namespace while an API was still unavailable.")
        return None

    def _protection(self) -> Forced | None:
        """A pod cannot stop using a claim, nor a claim its volume, so a user that exists is proof."""
        own = (edge for edge in self.before.chain if edge.source.uid == self.last.uid)
        users = [edge.target for edge in own if edge.why in (Relation.USED_BY, Relation.BOUND_TO)]
        users += [cause.culprit for cause in _own(self.before) if cause.culprit and cause.code is CauseCode.IN_USE]
        for user in users:
            live = self._live(user) if user.group_kind in (kinds.POD, kinds.PVC) else {}
            stopped = (
                user.group_kind == kinds.POD and unstructured.dig(live, "metadata", "deletionGracePeriodSeconds") == 0
            )
            if live and not stopped and user.group_kind != self.last.group_kind:
                return self._certainly(f"a {user.kind} was still using it")
        return None

    def _finalizer(self, cause: Cause) -> Forced | None:
        if cause.code is CauseCode.PAUSED:
            return self._paused(cause)
        if cause.code is CauseCode.IN_USE:
            return self._in_use(cause)
        if (
            cause.code.has(Trait.BLOCKS_WRITES)
            or cause.code.has(Trait.FOREGROUND_ONLY)
            or self.name in (FOREGROUND, ORPHAN)
        ):
            return None
        if cause.code is CauseCode.DEPENDENCY_MISSING and cause.culprit and self._live(replace(cause.culprit, uid="")):
            return None
        if cause.code.has(Trait.CONTROLLER_CANNOT_ACT) and cause.controller:
            if _cannot_act(self.engine, self.last, self.name, cause.controller):
                return self._certainly("its controller could not act")
            if cause.code is not CauseCode.FINALIZER_UNHANDLED:
                return None
        return None if cause.controller and self._was_fixed(cause.controller) else self._possibly()

    def _paused(self, cause: Cause) -> Forced | None:
        culprit = cause.culprit and self._live(cause.culprit)
        annotations = unstructured.dig(culprit, "metadata", "annotations") if cause.culprit else self.last.annotations
        if any(pause_confidence(key, value) is Confidence.CERTAIN for key, value in (annotations or {}).items()):
            return self._certainly("the object was paused")
        if cause.culprit:
            paused = any(unstructured.dig(culprit, "spec", field) is True for field in ("paused", "suspend"))
            return self._certainly("the object was paused") if paused else None
        # A record has no spec, so it does not show whether a pause there was lifted at the last moment.
        return self._possibly() if self.unchanged else None

    def _in_use(self, cause: Cause) -> Forced | None:
        if not (cause.culprit and self._live(cause.culprit)):
            return None
        now = analyze(self.engine.context, replace(self.last, finalizers=(self.name,)))
        if not any(blocker.cause.incident == cause.incident for blocker in now.blockers):
            return None
        certain = cause.confidence is Confidence.CERTAIN
        return self._certainly("another object was still using it") if certain else self._possibly()

    def _waiting(self) -> Forced | None:
        """Judge a finalizer that only waited for other deletions. Leaving the foreground skips no cleanup."""
        if self.name in (FOREGROUND, ORPHAN) or self.before.state is not State.STUCK:
            return None
        own = [edge for edge in self.before.chain if edge.source.uid == self.last.uid]
        waits = [edge.target for edge in own if edge.why in (Relation.WAITS_FOR, Relation.USED_BY)]
        only = len(self.before.finalizers) == 1
        return self._possibly() if only and any(map(self._live, waits[:CONTENTS_READ])) else None

    def _was_fixed(self, before: Controller) -> bool:
        """Return True if the controller has just been installed, changed or restarted, or is Kubernetes itself."""
        now, context = self.engine.controller(self.last, self.name), self.engine.context
        if now.status is ControllerStatus.CONTROL_PLANE:
            return True
        if (now.workload, now.images, now.replicas) != (before.workload, before.images, before.replicas):
            return True
        if not now.workload:
            return False
        pods, prefix = context.records(kinds.POD, namespace=now.workload.namespace), f"{now.workload.name}-"
        return any(
            pod.name.startswith(prefix) and pod.created > max(context.now - CATCHING_UP, self.before.since)
            for pod in pods
        )


def _cannot_act(engine: Engine, record: ObjectRecord, finalizer: str, before: Controller) -> bool:
    """Return True if the controller still cannot act, so it did not remove the finalizer itself."""
    now = engine.controller(record, finalizer)
    if now.status is ControllerStatus.FORBIDDEN:
        return True
    # A controller's pod can do work while it is not Ready: when it is starting, and when it is terminating.
    idle = now.status.removed or (now.status is ControllerStatus.DOWN and now.replicas == before.replicas)
    if not idle or not now.workload:
        return idle
    namespace, prefix = now.workload.namespace, f"{now.workload.name}-"
    deleted = engine.context.deleted(kinds.POD, namespace=namespace)
    just_deleted = [pod.record for pod in deleted if pod.at > engine.context.now - JUST_NOW]
    pods = (*engine.context.records(kinds.POD, namespace=namespace), *just_deleted)
    return not any(pod.deletion_timestamp and pod.name.startswith(prefix) for pod in pods)
