"""Finds what controllers reported in events and status after an object's deletion was requested."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import msgspec

from limbo import kinds
from limbo.diagnosis.attribution import names
from limbo.diagnosis.core import unstructured
from limbo.diagnosis.core.context import Context, Missing, memoized
from limbo.diagnosis.core.dependencies import full_keys
from limbo.diagnosis.core.grouping import grouped
from limbo.diagnosis.core.kubectl import events, show
from limbo.diagnosis.core.model import Evidence, EvidenceSource
from limbo.diagnosis.status.log_lines import mask_credentials
from limbo.records import Json, ObjectRecord

MAX_ERRORS = 3
# Event times are truncated to seconds, and come from another machine's clock.
CLOCK_SKEW = timedelta(seconds=1)

# Kubernetes itself writes the conditions of these kinds, not the finalizer's controller.
_OWN_STATUS = (kinds.POD, kinds.NODE, kinds.NAMESPACE, kinds.CRD, *kinds.WORKLOADS)
_NODE_AGENTS = ("kubelet", "default-scheduler")
# These components post events about objects whose finalizers they do not handle.
_UNRELATED_SOURCES = re.compile(
    r"kyverno|gatekeeper|garbage-collector|horizontal-pod-autoscaler|endpoint(-slice)?-controller"
)
# For these condition types, False is normal.
_NEUTRAL = re.compile(r"progress|reconciling|paused|suspended|upgrad|scaling|rolling|updating|deleting", re.I)
_BAD_WHEN_TRUE = re.compile(r"error|fail|degraded|stalled|blocked|stuck|terminal|recoverable", re.I)
FAILURE = re.compile(
    r"error|fail|denied|cannot|can't|could not|unable|refus|forbid|blocked|not empty|timed? ?out", re.I
)
DELETION = re.compile(r"delet|finaliz|clean ?up|destroy|teardown|deprovision|uninstall|detach", re.I)
_DELETING = re.compile(r"delet|terminat|finaliz|drain", re.I)
_PROGRESS = re.compile(r"(deleting|terminating|finalizing|deleted|deletion(inprogress|requested)?)?", re.I)
_WAITING = re.compile(r"wait|remain|still|until|pending|in use|depend|unfinished|prevent|protect", re.I)
# A field in `status` with such a name holds an error: as text, as an object with a `message`, or as a list of either.
_ERROR_FIELD = re.compile(r"^(last|detach|delet\w*|reconcil\w*)?errors?$|(error|failure)message$", re.I)


@dataclass(frozen=True)
class Reports:
    """What a controller has said about an object's deletion."""

    errors: list[Evidence] = field(default_factory=list)
    waits: list[Evidence] = field(default_factory=list)  # that the cleanup waits for something
    notes: list[Evidence] = field(default_factory=list)  # anything else, such as that the cleanup has begun

    @property
    def obstacles(self) -> list[Evidence]:
        """The errors and the waits, the most specific first."""
        return most_specific_first([*self.errors, *self.waits])


def most_specific_first(reports: Iterable[Evidence]) -> list[Evidence]:
    """Rank by the number of different words. A summary such as `Ready=False` says less than the report behind it."""
    return sorted(reports, key=lambda report: -len(set(re.findall(r"[a-z]{3,}", report.quote.lower()))))


@memoized
def _warnings(context: Context, namespace: str | None) -> dict[str, list[Json]] | None:
    return _by_object(context.warning_events(namespace))


def _by_object(found: Iterable[Json] | None) -> dict[str, list[Json]] | None:
    """Return the events by their object's UID, or by `kind/name` if they give no UID."""
    return None if found is None else grouped((_object_key(event), event) for event in found)


def _object_key(event: Json) -> str:
    uid, kind, name = (unstructured.string(event, "involvedObject", key) for key in ("uid", "kind", "name"))
    return uid or f"{kind}/{name}"


def _last_seen(event: Json) -> datetime | None:
    paths = (("series", "lastObservedTime"), ("lastTimestamp",), ("eventTime",), ("metadata", "creationTimestamp"))
    return next(filter(None, (unstructured.timestamp(event, *path) for path in paths)), None)


def _source(event: Json) -> str:
    return unstructured.string(event, "source", "component") or unstructured.string(event, "reportingComponent")


def _source_match(event: Json, record: ObjectRecord, finalizer: str) -> int:
    """Score how well the event's source matches the finalizer. The same field manager outranks a similar name."""
    manager, source = record.managers.get(finalizer), _source(event)
    same = manager is not None and manager in (source, *unstructured.field_managers(event))
    return 2 * same + bool(names.tokens(source) & names.tokens(finalizer))


def _could_be_from(event: Json, record: ObjectRecord, finalizer: str, certain_only: bool) -> bool:
    if (unrelated := _UNRELATED_SOURCES.search(_source(event))) and unrelated[0] not in finalizer:
        return False
    match = _source_match(event, record, finalizer)
    others = (other for other in record.finalizers if other != finalizer)
    best_other = max((_source_match(event, record, other) for other in others), default=0)
    return match > best_other if certain_only else match >= best_other


def warning_events(
    context: Context, record: ObjectRecord, from_nodes: bool = False, wanted: Callable[[Json], bool] | None = None
) -> list[Evidence] | None:
    """Return the latest Warning event for each reason, newest first, or None if events cannot be read."""
    with context.tracing() as read:
        by_object = _warnings(context, record.namespace)
    # The whole namespace's events are read at once, but those about other objects do not affect this one.
    read.reads -= {full_keys(kinds.EVENT, record.namespace)[1]}
    read.reads.update(full_keys(kinds.EVENT, record.namespace, record.name))
    context.dependencies.absorb(read)
    if by_object is None:
        return None
    return _latest_events(record, by_object, "Warning event", from_nodes, wanted)


def _latest_events(
    record: ObjectRecord,
    by_object: dict[str, list[Json]],
    label: str,
    from_nodes: bool,
    wanted: Callable[[Json], bool] | None,
) -> list[Evidence]:
    found: dict[str, tuple[datetime, str]] = {}
    for event in filter(wanted, (*by_object.get(record.uid, ()), *by_object.get(f"{record.kind}/{record.name}", ()))):
        when = _last_seen(event)
        if when and is_since_deletion(record, when) and (_source(event) in _NODE_AGENTS) == from_nodes:
            reason, latest = unstructured.string(event, "reason"), (when, unstructured.reason_and_message(event))
            found[reason] = max(latest, found.get(reason, latest))
    return [
        Evidence.quoting(EvidenceSource.EVENT, label, mask_credentials(quote), record.ref, when, events(record.ref))
        for when, quote in sorted(found.values(), reverse=True)[:MAX_ERRORS]
    ]


def is_since_deletion(record: ObjectRecord, moment: datetime) -> bool:
    return moment + CLOCK_SKEW >= (record.deletion_requested_at or record.created)


def status_evidence(record: ObjectRecord, label: str, quote: str, at: datetime | None = None) -> Evidence:
    return Evidence.quoting(EvidenceSource.STATUS, label, mask_credentials(quote), record.ref, at, show(record.ref))


def _condition_evidence(record: ObjectRecord, condition: Json) -> Evidence:
    name, status = (unstructured.string(condition, key) for key in ("type", "status"))
    changed = unstructured.timestamp(condition, "lastTransitionTime")
    return status_evidence(record, f"Condition {name}={status},", unstructured.reason_and_message(condition), changed)


def _is_failing(condition: Json) -> bool:
    name, status, reason, message = (
        unstructured.string(condition, key) for key in ("type", "status", "reason", "message")
    )
    quote = unstructured.quote(reason, message)
    if _BAD_WHEN_TRUE.search(name):
        return bool(quote) and status in ("True", "")  # Argo CD's conditions have no status
    if _NEUTRAL.search(name) or status == "Unknown":
        return bool(FAILURE.search(quote))
    return status == "False" and bool(FAILURE.search(quote) or (message and not _PROGRESS.fullmatch(reason)))


def _status_errors(record: ObjectRecord, full: Json) -> Iterator[Evidence]:
    for condition in filter(_is_failing, unstructured.items(full, "status", "conditions")):
        evidence = _condition_evidence(record, condition)
        # A deletion increases the generation. A condition that was already failing keeps its lastTransitionTime.
        current = condition.get("observedGeneration", -1) == full["metadata"].get("generation")
        since = evidence.at is None or is_since_deletion(record, evidence.at)
        if current or since or DELETION.search(f"{condition.get('type')} {evidence.quote}"):
            yield evidence
    status = full["status"] if isinstance(full.get("status"), dict) else {}
    for name in filter(_ERROR_FIELD.search, sorted(status)):
        for error in status[name][:MAX_ERRORS] if isinstance(status[name], list) else [status[name]]:
            if quote := unstructured.quote(unstructured.string(error) or unstructured.string(error, "message")):
                yield status_evidence(record, f"status.{name}:", quote)
    message = unstructured.string(status, "message")
    if FAILURE.search(message) and DELETION.search(f"{unstructured.string(status, 'phase')} {message}"):
        yield status_evidence(record, "status.message:", unstructured.quote(message))


def undated_problems(context: Context, record: ObjectRecord) -> list[Evidence]:
    """Return the problems in the object's status that may be older than its deletion.

    They are only leads, but a controller that fails before it looks at the deletion reports nothing else.
    """
    full = {} if record.group_kind in _OWN_STATUS else spec_and_status(context, record)
    failing = filter(_is_failing, unstructured.items(full, "status", "conditions"))
    found = [_condition_evidence(record, condition) for condition in failing]
    message = unstructured.string(full, "status", "message")
    if FAILURE.search(message) or _WAITING.search(message):
        found.append(status_evidence(record, "status.message:", unstructured.quote(message)))
    return most_specific_first(found)[:MAX_ERRORS]


def _from_kopf(record: ObjectRecord, full: Json) -> Iterator[Evidence]:
    """Yield the errors of Kopf's deletion handlers.

    Kopf posts no event for a failing handler. It records the error in an annotation or, in old versions, in status.
    """
    annotations = unstructured.dig(full, "metadata", "annotations") or {}
    progress = unstructured.dig(full, "status", "kopf", "progress")
    handlers = dict(progress) if isinstance(progress, dict) else {}
    for key, value in annotations.items():
        if value.startswith("{") and '"purpose"' in value:
            with suppress(msgspec.DecodeError):
                handlers[key] = msgspec.json.decode(value)
    for key, state in sorted(handlers.items()):
        quote = unstructured.quote(unstructured.string(state, "message"))
        if quote and unstructured.string(state, "purpose") == "delete" and not state.get("success"):
            yield status_evidence(record, f"Handler `{key}` failed:", quote)


def spec_and_status(context: Context, record: ObjectRecord) -> Json:
    """Return the full object, or {} if it is unavailable. The data in ConfigMaps and Secrets is never read."""
    if record.group_kind in (kinds.SECRET, kinds.CONFIG_MAP):
        return {}
    if (full := context.get_full(record)) is Missing.UNREADABLE:
        context.note_unchecked(f"The spec and status of {record.kind} objects: Limbo cannot read them.")
    return full or {}


def reported_errors(
    context: Context, record: ObjectRecord, finalizer: str, certain_only: bool = False
) -> list[Evidence]:
    """Return the errors that this finalizer's controller could have reported.

    With `certain_only`, return only the events whose source matches this finalizer better than any other.
    """
    warnings = warning_events(
        context, record, wanted=lambda event: _could_be_from(event, record, finalizer, certain_only)
    )
    if warnings is None:
        context.note_unchecked("Errors that controllers report in events: Limbo cannot read events.")
    if certain_only:
        return warnings or []
    full = spec_and_status(context, record)
    from_status = [
        *_from_kopf(record, full),
        *(() if record.group_kind in _OWN_STATUS else _status_errors(record, full)),
    ]
    return [*(warnings or ()), *most_specific_first(from_status)[:MAX_ERRORS]]


def reports(context: Context, record: ObjectRecord, finalizer: str, certain_only: bool = False) -> Reports:
    """Return the errors, and also the conditions and Normal events that describe the deletion."""
    errors = reported_errors(context, record, finalizer, certain_only)
    full = {} if certain_only or record.group_kind in _OWN_STATUS else spec_and_status(context, record)
    said = [
        _condition_evidence(record, condition)
        for condition in unstructured.items(full, "status", "conditions")
        if _DELETING.search(unstructured.string(condition, "type"))
        and condition.get("status") in ("True", "Unknown")
        and unstructured.string(condition, "message")
    ]
    if not errors:
        said += _normal_events(context, record, finalizer, certain_only)
    said = [report for report in said if all(report.quote != error.quote for error in errors)]
    waits = [report for report in said if _WAITING.search(report.quote) or FAILURE.search(report.quote)]
    return Reports(errors, waits, [report for report in said if report not in waits])


def _normal_events(context: Context, record: ObjectRecord, finalizer: str, certain_only: bool) -> list[Evidence]:
    def wanted(event: Json) -> bool:
        about_deletion = _DELETING.search(quote := unstructured.reason_and_message(event)) or DELETION.search(quote)
        return bool(about_deletion) and _could_be_from(event, record, finalizer, certain_only)

    namespace = record.namespace
    by_object = context.poll(("events", namespace), record, lambda real: _by_object(real.normal_events(namespace)))
    return _latest_events(record, by_object or {}, "Event", False, wanted)
