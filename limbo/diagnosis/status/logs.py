"""Reads the end of a controller's log, and quotes only the lines about one object."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from limbo import kinds
from limbo.diagnosis.attribution import names
from limbo.diagnosis.core import unstructured
from limbo.diagnosis.core.context import Context, memoized
from limbo.diagnosis.core.facts import LoggedAs, facts_of
from limbo.diagnosis.core.kubectl import on
from limbo.diagnosis.core.model import Evidence, EvidenceSource
from limbo.diagnosis.status.log_lines import LogLine, parse
from limbo.diagnosis.status.reported_errors import Reports, is_since_deletion
from limbo.diagnosis.status.workloads import Health, is_ready
from limbo.records import Container, Json, ObjectRecord

MAX_LINES = 2
_SIDECARS = re.compile(r"proxy|istio|linkerd|liveness|vault-agent|reloader|fluent")
# How many of an object's latest lines can show that its controller still waits. One attempt logs several.
LAST_ATTEMPT = 8
# Healthy controllers log these when they lose a race, or post an event in a Terminating namespace.
_HARMLESS = re.compile(
    r'the object has been modified|Server rejected event|events(\.events\.k8s\.io)? \\?"\S+ is forbidden'
)
_WAITING = re.compile(
    r"\b(wait(ing)? (for|on|until)|still (exists?|in use|has|have|used|referenc\w+)|remaining|blocked"
    r"|(unable to|failed to|cannot|could not) (delete|remove|finalize|clean))\b",
    re.I,
)


def _container(pod: Json, finalizer: str) -> str:
    """Return the container that most likely runs the controller. A CSI driver's pod has one for each finalizer."""
    default = unstructured.string(pod, "metadata", "annotations", "kubectl.kubernetes.io/default-container")
    words = names.tokens(finalizer.partition("/")[0].replace("snapshot.", "snapshotter."))

    def likelihood(container: Json) -> tuple[bool, bool, bool]:
        name = container["name"]
        csi_sidecar = words & names.tokens(name) & {"attacher", "provisioner", "snapshotter"}
        topic_operator = "topic" in name  # Strimzi runs its Topic Operator and its User Operator in one pod
        return bool(csi_sidecar or topic_operator), name == default, not _SIDECARS.search(name)

    containers = unstructured.items(pod, "spec", "containers")
    return unstructured.string(max(containers, key=likelihood, default=None), "name")


def _leader(health: Health) -> Json | None:
    """Return the pod that holds the Lease, or else a ready one."""
    holder = health.lease.holder if health.lease else ""
    return max(
        health.pods,
        key=lambda pod: (bool(re.match(rf"{re.escape(pod['metadata']['name'])}(\b|_)", holder)), is_ready(pod)),
        default=None,
    )


def _has_crashed(pod: Json, container: str, record: ObjectRecord) -> bool:
    """Return True if the container's previous run ended after the deletion began."""
    statuses = unstructured.items(pod, "status", "containerStatuses")
    status = next((status for status in statuses if status.get("name") == container), {})
    ended = unstructured.timestamp(status, "lastState", "terminated", "finishedAt")
    return is_since_deletion(record, ended) if ended else bool(status.get("restartCount") and not status.get("ready"))


def _read(container: Container, context: Context) -> list[LogLine] | None:
    log = context.cluster.log(container)
    return None if log is None else [parse(line) for line in log.split("\n") if line]


@memoized
def _kind_names(context: Context) -> frozenset[str]:
    return frozenset(kind.kind.lower() for kind in context.resources())


def log_reports(context: Context, record: ObjectRecord, finalizer: str, health: Health) -> Reports:
    """Return what the controller's leader logged about the object since its deletion began, newest first."""
    if not (pod := _leader(health)):
        return Reports()
    ref, name = unstructured.ref_of(pod, kinds.POD), _container(pod, finalizer)
    runs = ((False, is_ready(pod)), (True, _has_crashed(pod, name, record)))
    aliases = (fact.about(context, record) for fact in facts_of(LoggedAs, record.group_kind, finalizer))
    subjects = [record, *(replace(record, name=alias, namespace=None) for alias in aliases if alias)]
    reports = Reports()
    for previous in (previous for previous, has_log in runs if has_log):
        container = Container(ref.namespace or "", ref.name, name, previous)
        command = on("logs", ref, "-c", name, "--tail=2000", *["--previous"] * previous)
        if (lines := context.poll(container, record, partial(_read, container))) is None:
            context.note_unchecked(f"The controller's log, which may give the reason. Read it with: {command}", ref)
        elif lines and len(health.pods) > 1 and not health.lease:
            context.note_unchecked(f"The logs of the controller's other pods. Limbo read that of `{ref.name}`.", ref)
        label = "Before it restarted, the controller logged:" if previous else "The controller logged:"
        for line in (line for subject in subjects for line in _about(context, subject, lines or ())):
            evidence = Evidence.quoting(EvidenceSource.LOG, label, line.quote, ref, line.at, command)
            others = reports.waits if _WAITING.search(line.message) else reports.notes
            (reports.errors if line.is_error else others).append(evidence)
    return reports


def _about(context: Context, record: ObjectRecord, lines: Sequence[LogLine]) -> list[LogLine]:
    """Return the latest distinct errors about the object or, if there is none, what it waits for or its latest line."""
    if not (recent := [line for line in lines if record.name in line.raw or record.uid in line.raw]):
        return []
    unique = all(other.uid == record.uid for other in context.records(record.group_kind, name=record.name))
    found = [
        line
        for line in reversed(recent)
        if (not line.at or is_since_deletion(record, line.at))
        and not _HARMLESS.search(line.raw)
        and line.is_about(record, _kind_names(context), unique)
    ]
    errors: dict[str, LogLine] = {}
    for line in (line for line in found if line.is_error):
        errors.setdefault(re.sub(r"\S*\d\S*", "", line.error or line.message), line)
    waits = [line for line in found[:LAST_ATTEMPT] if _WAITING.search(line.message)]
    return list(errors.values())[:MAX_LINES] or (waits or found)[:1]
