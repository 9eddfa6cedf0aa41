"""The changes that the benchmark can make to a cluster. Each one is a function in `SCENARIOS`."""

from __future__ import annotations

import json
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from bench.mock.cluster import Cluster
from bench.mock.kinds import NAMESPACES, Json

THINGS = "thing0s"
LEAF_FINALIZER = "leaf.vendor.io/cleanup"
# Old enough that Limbo reads its events again only every 5 minutes, and too young to turn critical during a row.
_AGE = timedelta(minutes=20)


def storm(cluster: Cluster, count: int, incidents: int = 1) -> None:
    """Add stuck objects, spread over every namespace. Each incident has a finalizer that no controller handles."""
    for n in range(count):
        metadata = _terminating(f"op{n % incidents}.vendor{n % incidents}.io/cleanup")
        cluster.put(cluster.make(THINGS, f"stuck-{n}", f"ns-{n % NAMESPACES}", metadata, {"spec": {}}))


def complain(cluster: Cluster, message: str) -> None:
    """Make the first object of the storm report an error in its status."""
    condition = {"type": "Ready", "status": "False", "reason": "DeleteFailed", "message": message}
    stuck = json.loads(cluster.stores[THINGS].added["ns-0", "stuck-0"].full)
    cluster.put(stuck | {"status": {"conditions": [condition | {"lastTransitionTime": _ago(timedelta())}]}})


def touch(cluster: Cluster) -> None:
    """Update the status of a healthy object that has the same kind as the storm's."""
    cluster.put(cluster.make(THINGS, "healthy", body={"status": {"tick": cluster.version}}))


def stuck_pod(cluster: Cluster, name: str) -> None:
    """Add a Terminating pod whose node is not ready."""
    silent = {"type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown", "lastTransitionTime": _ago(2 * _AGE)}
    cluster.put(cluster.make("nodes", f"node-of-{name}", body={"status": {"conditions": [silent]}}))
    body = cluster.stores["pods"].kind.body
    body = body | {"spec": body["spec"] | {"nodeName": f"node-of-{name}"}}
    cluster.put(cluster.make("pods", name, metadata=_terminating() | {"deletionGracePeriodSeconds": 30}, body=body))


def churn(cluster: Cluster, step: int) -> None:
    """Create a pod of a ReplicaSet, and gracefully delete the one from the step before."""
    pods = cluster.stores["pods"].kind

    def pod(number: int) -> Json:
        return dict(json.loads(pods.render(cluster.number, pods.count + number, False, owner=0)))

    cluster.put(pod(step))
    if step:
        old = pod(step - 1)
        old["metadata"] |= {"deletionTimestamp": _ago(timedelta(seconds=-30)), "deletionGracePeriodSeconds": 30}
        cluster.put(old)
        cluster.remove(old)


def fan(cluster: Cluster, count: int) -> None:
    """Add the object `root`, which waits in the foreground for stuck dependents."""
    cluster.put(cluster.make(THINGS, "root", metadata=_terminating("foregroundDeletion")))
    for n in range(count):
        metadata = _terminating(LEAF_FINALIZER) | _owned_by(cluster, "root")
        cluster.put(cluster.make(THINGS, f"dependent-{n}", metadata=metadata))


def chain(cluster: Cluster, count: int) -> None:
    """Add objects that each wait in the foreground for the next. Only the last is stuck on a finalizer of its own."""
    for n in range(count):
        metadata = _terminating("foregroundDeletion" if n < count - 1 else LEAF_FINALIZER)
        owner = _owned_by(cluster, f"link-{n - 1}") if n else {}
        cluster.put(cluster.make(THINGS, f"link-{n}", metadata=metadata | owner))


def end_watches(cluster: Cluster) -> None:
    """End every watch normally, as an API server does when its timeout passes."""
    for store in cluster.stores.values():
        for watch in store.watches:
            watch.put_nowait(None)


def _terminating(*finalizers: str) -> Json:
    return {"deletionTimestamp": _ago(_AGE), "deletionGracePeriodSeconds": 0, "finalizers": list(finalizers)}


def _owned_by(cluster: Cluster, name: str) -> Json:
    return {"ownerReferences": [cluster.stores[THINGS].kind.reference(name, cluster.uid(THINGS, name))]}


def _ago(age: timedelta) -> str:
    return f"{datetime.now(UTC) - age:%Y-%m-%dT%H:%M:%SZ}"


_ALL: tuple[Callable[..., None], ...] = (storm, complain, touch, stuck_pod, churn, fan, chain, end_watches)
SCENARIOS = {scenario.__name__: scenario for scenario in _ALL}
