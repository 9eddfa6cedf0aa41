"""Whether a controller is, or was, part of the very deletion that waits for it."""

from __future__ import annotations

from dashboard.diagnosis import words
from dashboard.diagnosis.candidates import Candidate
from dashboard.diagnosis.kubectl import on
from dashboard.diagnosis.sight import Sight, remembered
from dashboard.diagnosis.types import Evidence
from watcher import kinds
from watcher.records import Kind, Record

FOREGROUND = "foregroundDeletion"


def _owners(sight: Sight, record: Record) -> list[Record]:
    found: list[Record] = []
    for owner in record.owners:
        found += sight.records(owner.key, uid=owner.uid) or [it.record for it in sight.gone(owner.key, uid=owner.uid)]
    return found


def namespace_of(sight: Sight, name: str | None) -> Record | None:
    return sight.find(kinds.NAMESPACE, None, name) if name else None


def definition_of(sight: Sight, kind: Kind) -> Record | None:
    resource = sight.resource(kind)
    return sight.find(kinds.CRD, None, resource.name) if resource and "." in kind.group else None


def all_above(sight: Sight, start: Record) -> dict[str, Record]:
    """The object, and all whose deletion takes it along: owners, namespaces and CRDs, and theirs."""
    found, queue = {start.uid: start}, [start]
    while queue:
        record = queue.pop()
        for parent in (
            *_owners(sight, record),
            namespace_of(sight, record.namespace),
            definition_of(sight, record.key),
        ):
            if parent and parent.uid not in found:
                found[parent.uid] = parent
                queue.append(parent)
    return found


@remembered
def _takers(sight: Sight, candidate: Candidate) -> dict[str, Record]:
    """The deletions under way that take this controller with them, or took it."""
    if candidate.workload:
        above = all_above(sight, candidate.workload)
    else:
        above = {home.uid: home} if (home := namespace_of(sight, candidate.namespace)) else {}
    went = candidate.gone.at if candidate.gone else None
    return {
        uid: it
        for uid, it in above.items()
        if it.requested and (went is None or went >= it.requested) and sight.records(it.key, uid=uid)
    }


def doomed_by(sight: Sight, candidate: Candidate) -> Record | None:
    """A deletion from which the controller cannot come back: its own, or its namespace's."""
    own = candidate.workload if candidate.workload and not candidate.gone else None
    return next((it for it in (namespace_of(sight, candidate.namespace), own) if it and it.deletion), None)


def shared_deletion(sight: Sight, record: Record, candidate: Candidate) -> Evidence | None:
    """For a controller with no ready pod."""
    takers = _takers(sight, candidate)
    present = candidate.workload and not candidate.gone
    if not takers or (present and not doomed_by(sight, candidate)):
        return None
    for uid, root in all_above(sight, record).items():
        waits = uid == record.uid or root.key in (kinds.NAMESPACE, kinds.CRD) or FOREGROUND in root.finalizers
        if uid not in takers or not waits:
            continue
        if candidate.workload and uid == candidate.workload.uid:
            said = f"{words.placed(root.ref)} is itself being deleted, and starts no more pods."
        elif root.key == kinds.NAMESPACE:
            said = f"The controller's own namespace `{root.name}` is being deleted, so no pod can start there again."
        else:
            said = f"The controller belongs to {words.placed(root.ref)}, whose deletion took it along."
        home = namespace_of(sight, root.namespace)
        if home and home.deletion:
            said += f" Its namespace `{home.name}` is being deleted too."
        return Evidence(said, root.requested, on("get", root.ref), root.ref)
    return None
