"""Declares a lost node out of service, so that Kubernetes deletes its pods and detaches their volumes."""

from limbo import kinds
from limbo.diagnosis.core import unstructured
from limbo.diagnosis.core.causes import CauseCode
from limbo.diagnosis.core.context import Context
from limbo.diagnosis.core.kubectl import kubectl
from limbo.diagnosis.core.model import Remedy, Risk
from limbo.diagnosis.core.results import Blocker
from limbo.diagnosis.remedies.base import Permission, RemedyType, is_same_object
from limbo.diagnosis.remedies.write import Inapplicable, Write, WriteTarget
from limbo.records import Json, ObjectRecord, ObjectRef
from limbo.server_version import is_before

OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"


def taint_works(context: Context) -> bool:
    """NodeOutOfServiceVolumeDetach is the default from 1.26. Without it, the node's pods stay Terminating."""
    return not is_before(context.cluster.version(), (1, 26))


class TaintNode(RemedyType):
    action = "taint-node"
    bulk_title = "Declare {} nodes out of service"
    permissions = (Permission("patch", "", "nodes"),)

    def offer(self, context: Context, blocker: Blocker, record: ObjectRecord) -> Remedy | None:
        if blocker.cause.code is not CauseCode.NODE_LOST or not (ref := blocker.cause.culprit):
            return None
        if not (node := context.get(kinds.NODE, None, ref.name)) or _is_tainted(node) or not taint_works(context):
            return None
        untaint = kubectl("taint", "node", ref.name, f"{OUT_OF_SERVICE}-")
        return self.new_remedy(
            blocker.cause,
            ref,
            Risk.HIGH,
            title=f"Declare node `{ref.name}` out of service",
            consequence="Kubernetes force-deletes every pod on the node that does not tolerate the taint, and detaches "
            "their volumes. If the node is only disconnected, their containers keep running and writing while "
            "replacements start. The taint stays until someone removes it.",
            command=kubectl("taint", "node", ref.name, f"{OUT_OF_SERVICE}=nodeshutdown:NoExecute"),
            leaves=f"Node `{ref.name}` has the taint `{OUT_OF_SERVICE}`, so no pod can run on it. Delete the node, or "
            f"run `{untaint}` once it is repaired.",
            attest=f"Node `{ref.name}` is switched off.",
        )

    def deletes(self, context: Context, ref: ObjectRef) -> list[ObjectRecord]:
        pods = context.list_full(kinds.POD, fields=f"spec.nodeName={ref.name}") or ()
        evicted = (pod for pod in pods if not any(map(_tolerates, unstructured.items(pod, "spec", "tolerations"))))
        return [record for pod in evicted for record in context.records(kinds.POD, uid=pod["metadata"]["uid"])]

    def ranks_before_advice(self, blocker: Blocker) -> bool:
        """Only a person can know that the machine is off."""
        return False

    def request(self, remedy: Remedy, target: WriteTarget) -> Write:
        ready = unstructured.condition(target.live, "Ready")
        if ready.get("status") == "True":
            raise Inapplicable("The node is Ready again.")
        if _is_tainted(target.live):
            raise Inapplicable("The node already has the taint.")
        taint = {"key": OUT_OF_SERVICE, "value": "nodeshutdown", "effect": "NoExecute"}
        add = {"op": "add", "path": "/spec/taints", "value": [*unstructured.items(target.spec, "taints"), taint]}
        # A newer heartbeat means that the kubelet has run since the user said that the node is off.
        preconditions = {"last heartbeat": ready.get("lastHeartbeatTime")}
        return target.patch({"/metadata/resourceVersion": target.meta.get("resourceVersion")}, add, preconditions)

    def took_effect(self, remedy: Remedy, target: WriteTarget) -> bool:
        return is_same_object(remedy, target) and _is_tainted(target.live)


def _is_tainted(node: object) -> bool:
    return any(taint.get("key") == OUT_OF_SERVICE for taint in unstructured.items(node, "spec", "taints"))


def _tolerates(toleration: Json) -> bool:
    """Return True if a pod with this toleration stays on the node for good."""
    matches = toleration.get("operator") == "Exists" and toleration.get("key", "") in ("", OUT_OF_SERVICE)
    return matches and toleration.get("effect", "") in ("", "NoExecute") and "tolerationSeconds" not in toleration
