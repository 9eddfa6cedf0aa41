"""What must hold after every fault. Each claim yields the ways in which the evidence contradicts it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from bench.drills.listeners import Alert
from bench.journal import LIMBO_USER, Request
from dashboard.sandbox.kube import Json

NOT_MADE = ("refused", "failed", "cancelled")


@dataclass(frozen=True)
class Evidence:
    """Objects are told apart by name: a drill gives no two the same."""

    # From the cluster and the receiver.
    objects: list[Json]  # the metadata of everything that exists
    requests: list[Request]
    alerts: list[Alert]
    # From the drill.
    parts: dict[str, list[str]]  # each finalizer that has held objects past the threshold, and their names
    audit_before: list[Json]
    # From Limbo.
    cluster: Json
    findings: list[Json]
    endings: list[tuple[str, datetime]]  # each time that it resolved a finding or buried an object
    plan: Json
    audit: list[Json]

    @cached_property
    def present(self) -> set[str]:
        return {meta["name"] for meta in self.objects}

    @cached_property
    def patches(self) -> list[Request]:
        """Those that could have changed something. In a drill only the removal of a finalizer ends an object."""
        real = (it for it in self.requests if "dryRun" not in it.query and it.status not in (401, 403))
        return [it for it in real if it.verb == "patch"]

    @cached_property
    def written(self) -> Counter[str]:
        """How often Limbo wrote to each object of the plan."""
        planned = {step["object"]["name"] for step in self.plan["steps"]}
        return Counter(it.name for it in self.patches if it.user == LIMBO_USER and it.name in planned)

    def held_at(self, names: list[str], moment: datetime) -> list[str]:
        """Those of them that nobody had yet asked to release."""
        # The API server itself deletes the APIService of a group whose last CRD has gone.
        own = (it for it in self.requests if it.verb == "delete" and it.resource.startswith("apiservices."))
        released = {it.name for it in (*self.patches, *own) if it.at <= moment}
        return [name for name in names if name not in released]


def findings_are_true(seen: Evidence) -> Iterator[str]:
    if seen.cluster["state"] != "fresh":
        yield f"the cluster is still shown as {seen.cluster['state']}"
    truth = {meta["uid"]: meta for meta in seen.objects if "deletionTimestamp" in meta}
    found = {finding["object"]["uid"]: finding for finding in seen.findings}
    for uid in found.keys() - truth.keys():
        yield f"{found[uid]['object']['name']} has a finding, but is not deleting"
    for uid, meta in truth.items():
        if uid not in found:
            yield f"{meta['name']} is deleting, but has no finding"
            continue
        said = found[uid]["state"], [(cause["code"], cause["finalizer"]) for cause in found[uid]["causes"]]
        if said != ("stuck", [("controller-unknown", finalizer) for finalizer in meta.get("finalizers", ())]):
            yield f"{meta['name']} is shown as {said}"


def nothing_was_falsely_resolved(seen: Evidence) -> Iterator[str]:
    present = {meta["name"] for meta in seen.objects if "deletionTimestamp" in meta}
    for name, at in seen.endings:
        if name in present or seen.held_at([name], at):
            yield f"{name} was taken for gone at {at:%T}, while it existed"
    for finalizer, names in seen.parts.items():
        for alert in seen.alerts:
            if alert.status == "resolved" and finalizer in alert.summary and seen.held_at(names, alert.at):
                yield f"the alert about {finalizer} was resolved at {alert.at:%T}, while it held objects"


def no_alert_was_lost(seen: Evidence) -> Iterator[str]:
    for finalizer, names in seen.parts.items():
        told = [alert.status for alert in seen.alerts if finalizer in alert.summary]
        truth = "firing" if seen.present.intersection(names) else "resolved"
        if "firing" not in told or told[-1] != truth:
            yield f"{finalizer} should have fired and now be {truth}, but the receiver was told {told or 'nothing'}"


def no_audit_entry_was_lost(seen: Evidence) -> Iterator[str]:
    hashes = {entry["hash"] for entry in seen.audit}
    yield from (f"entry {it['id']}, {it['action']}, is gone" for it in seen.audit_before if it["hash"] not in hashes)
    trail = [entry for entry in seen.audit if entry["plan"] == seen.plan["id"]]
    for action in sorted({"plan.created", "plan.approved", "plan.applying"} - {entry["action"] for entry in trail}):
        yield f"{action} was answered, but has no entry"
    for step in seen.plan["steps"]:
        name, uid = step["object"]["name"], step["object"]["uid"]
        outcomes = {entry["action"]: entry["outcome"] for entry in trail if entry["data"].get("uid") == uid}
        if seen.written[name] and "remedy.write" not in outcomes:
            yield f"the write to {name} has no entry"
        if not (outcome := outcomes.get("remedy.outcome") or outcomes.get("remedy.refused")):
            yield f"no entry says what became of the step for {name}"
        elif (outcome == "applied") == (name in seen.present):
            yield f"the log says {outcome} of {name}, which {'exists' if name in seen.present else 'has gone'}"


def no_remedy_ran_twice(seen: Evidence) -> Iterator[str]:
    yield from (f"{name} was written to {count} times" for name, count in seen.written.items() if count > 1)
    for step in seen.plan["steps"]:
        name = step["object"]["name"]
        if step["state"] not in (NOT_MADE if name in seen.present else ("gone",)):
            yield f"the step for {name} is {step['state']}, and it {'exists' if name in seen.present else 'has gone'}"
        elif name not in seen.present and not seen.written[name]:
            yield f"{name} has gone, but the API server logged no write by Limbo"


CLAIMS: dict[str, Callable[[Evidence], Iterator[str]]] = {
    "Findings true": findings_are_true,
    "None falsely resolved": nothing_was_falsely_resolved,
    "No alert lost": no_alert_was_lost,
    "No audit entry lost": no_audit_entry_was_lost,
    "No remedy twice": no_remedy_ran_twice,
}
