"""The result types of a diagnosis. They are stored, so their field names and order must not change.

Sentences put names in `backticks`, and contain no relative time, which would go out of date.
"""

from __future__ import annotations

from datetime import datetime, timedelta
from enum import StrEnum

from msgspec import Struct

from limbo.diagnosis.core.causes import CauseCode
from limbo.records import ObjectRef


class State(StrEnum):
    DELETING = "deleting"
    STUCK = "stuck"
    LEFTOVER = "leftover"
    RESOLVED = "resolved"


# How long after a fix a transient cause is still expected. After that it is a problem of its own.
CATCHING_UP = timedelta(minutes=2)


class Confidence(StrEnum):
    CERTAIN = "certain"
    LIKELY = "likely"
    GUESS = "guess"


class Risk(StrEnum):
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"


# The action of a remedy that a person carries out. The other actions are registered in limbo.diagnosis.remedies.
MANUAL = "manual"


class EvidenceSource(StrEnum):
    LIMBO = "limbo"  # Limbo's own reading of the cluster
    EVENT = "event"
    STATUS = "status"  # a condition, or another field in which a controller reports on the object
    LOG = "log"  # a line of the controller's log
    API_SERVER = "api-server"  # its response to one of Limbo's requests


class Evidence(Struct, frozen=True, omit_defaults=True):
    """One fact that supports a cause. Code may inspect `quote`, but never `text`, which is only for people."""

    text: str
    at: datetime | None = None
    command: str = ""  # shows the fact; quoted for a shell
    about: ObjectRef | None = None  # the object that it describes; `new_cause` fills it in, but old rows may lack it
    mentions: tuple[ObjectRef, ...] = ()  # the other objects that `text` names
    source: EvidenceSource = EvidenceSource.LIMBO
    quote: str = ""  # the cluster's own message, if `text` has one

    @classmethod
    def quoting(
        cls,
        source: EvidenceSource,
        label: str,
        quote: str,
        about: ObjectRef,
        at: datetime | None = None,
        command: str = "",
    ) -> Evidence:
        return cls(f"{label} {quote}", at, command, about, source=source, quote=quote)


class Unchecked(Struct, frozen=True, omit_defaults=True):
    """Something that Limbo could not read or rule out. `text` follows "Not checked:"."""

    text: str
    mentions: tuple[ObjectRef, ...] = ()
    needs_dry_run: bool = False  # a server-side dry run would settle it
    outdated: bool = False  # the diagnosis is an earlier one, because its inputs can no longer be read

    def __str__(self) -> str:
        return self.text


class Relation(StrEnum):
    """Why one object waits for another. The values are public, as `why` in the JSON."""

    CONTAINS = "contains"
    DEFINES = "defines"
    OWNS = "owns"
    MUST_ORPHAN = "must orphan"
    USED_BY = "used by"
    BOUND_TO = "bound to"
    ATTACHED_BY = "attached by"
    RUNS_ON = "runs on"
    FINALIZED_BY = "finalized by"
    REFUSED_BY = "refused by"
    RECREATED_BY = "refilled by"
    NEEDS = "needs"
    WAITS_FOR = "waits for"
    INDIRECT = "indirectly waits for"  # stands for the levels of a very deep chain that are not shown

    @property
    def label(self) -> str:
        return "recreated by" if self is Relation.RECREATED_BY else self.value


class ControllerStatus(StrEnum):
    RUNNING = "running"
    DOWN = "down"
    FORBIDDEN = "forbidden"
    DELETING = "deleting"
    GONE = "gone"
    CONTROL_PLANE = "control-plane"
    UNKNOWN = "unknown"

    @property
    def removed(self) -> bool:
        return self in (self.GONE, self.DELETING)

    @property
    def cannot_act(self) -> bool:
        return self.removed or self in (self.DOWN, self.FORBIDDEN)


class Edge(Struct, frozen=True, omit_defaults=True):
    """`source` waits for `target`, and for `count - 1` similar objects."""

    source: ObjectRef
    target: ObjectRef
    why: Relation
    count: int = 1
    finalizer: str | None = None


class Controller(Struct, frozen=True, omit_defaults=True):
    """The workload that removes a finalizer, and its health. None means not known."""

    workload: ObjectRef | None
    status: ControllerStatus
    confidence: Confidence
    replicas: int | None = None
    ready: int | None = None
    lease_current: bool | None = None
    lease_renewed: datetime | None = None  # only for an expired Lease: a current one's time changes every second
    allowed: bool | None = None
    images: tuple[str, ...] = ()


class Cause(Struct, frozen=True, kw_only=True, omit_defaults=True):
    code: CauseCode
    at: ObjectRef
    confidence: Confidence
    summary: str  # about `at`: "Bucket `main` waits for `storage`, which is scaled to zero."
    reason: str  # does not name `at`; follows "because": "Deployment `storage` is scaled to zero"
    advice: str  # a short imperative or two: "Scale it up. Do not remove the finalizer."
    incident: str  # equal for causes that belong to one incident of a cluster
    finalizer: str | None = None
    culprit: ObjectRef | None = None
    evidence: tuple[Evidence, ...] = ()
    controller: Controller | None = None
    count: int = 1  # how many objects of this chain are blocked in the same way; `at` is one of them


class Destroyed(Struct, frozen=True, omit_defaults=True):
    """Data or an external resource that is lost if a deletion finishes."""

    object: ObjectRef
    what: str  # a noun phrase: "the data on its volume (500Gi)"
    external_id: str = ""

    def __str__(self) -> str:
        return (
            f"{self.object.kind} `{self.object.path}`: {self.what}{self.external_id and f', ID `{self.external_id}`'}"
        )


class Remedy(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str  # stable over time, and the same in every finding that offers the same write
    action: str
    object: ObjectRef  # what it changes; for recreate-namespace, the Namespace by name
    title: str
    risk: Risk
    consequence: str
    command: str  # quoted for a shell; several lines for some manual ones
    cause: CauseCode
    recommended: bool = False
    refused: str | None = None
    overridable: bool = False  # an admin with a second person may go ahead although it is refused
    finalizer: str | None = None
    in_spec: bool = False  # the finalizer is in a Namespace's spec.finalizers
    replicas: int | None = None
    abandons: str = ""  # the cleanup that is skipped; a follow-up if not empty
    releases: tuple[ObjectRef, ...] = ()  # a sample of the other deletions that it lets finish
    releases_count: int = 0
    reverted_by: str = ""  # the tool that is likely to undo it: Argo CD, Flux or Helm
    attest: str = ""  # what the person must confirm first: "Node `a` is switched off."
    destroys: tuple[Destroyed, ...] = ()  # what is lost if it lets deletions finish; a sample if there are very many
    destroys_count: int = 0
    patch: str = ""  # for keep-data: the merge patch, as JSON
    leaves: str = ""  # what it leaves in the cluster for someone to remove later; a follow-up if not empty
    params: str = ""  # what its request needs besides the object, as JSON that only its remedy type reads

    @property
    def follow_up(self) -> str:
        """What someone must do by hand once the remedy is applied. Empty if there is nothing."""
        return " ".join(filter(None, (self.abandons, self.leaves)))


class Diagnosis(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A finding at one moment. Until it is `stuck`, it lists only the causes that will not resolve by themselves."""

    object: ObjectRef
    state: State
    since: datetime  # when its deletion was requested, or its owner was deleted
    stuck_at: datetime  # when it passed, or will pass, its threshold
    critical_at: datetime
    summary: str
    waiting_until: datetime | None = None  # the end of a grace period, if that is all it waits for
    unhindered: bool = False  # nothing blocks it; Kubernetes' own controllers have not acted yet
    finalizers: tuple[str, ...] = ()
    chain: tuple[Edge, ...] = ()
    causes: tuple[Cause, ...] = ()  # the one to deal with first comes first
    remedies: tuple[Remedy, ...] = ()  # the recommended one, then by safety, refused ones last
    unchecked: tuple[Unchecked | str, ...] = ()  # old rows have plain text
    stranded: bool = False  # in a forecast: the object stays, but could no longer be deleted
