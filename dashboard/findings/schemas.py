"""The response schemas of the findings API. `limbo.diagnosis.core.serialize` builds a finding's JSON."""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from limbo.diagnosis.core.causes import CauseCode
from limbo.diagnosis.core.model import MANUAL, Confidence, Risk, State
from limbo.diagnosis.remedies.base import remedy_types

Time = Annotated[str, Field(json_schema_extra={"format": "date-time"})]
Replaced = Annotated[bool, Field(description="Whether it ended because its cluster was replaced, and was not fixed.")]
Next = Annotated[str | None, Field(description="Send it as `cursor` to get the next page. Null on the last page.")]


# The API's schemas are published under these names.
Code = StrEnum("Code", {code.name: code.value for code in CauseCode})  # type: ignore[misc]
Action = StrEnum("Action", [MANUAL, *remedy_types()])  # type: ignore[misc]


class Object(BaseModel):
    api_version: str
    kind: str
    namespace: str | None
    name: str = Field(description="`(hidden)` if it is outside your scope.")
    uid: str


class Edge(BaseModel):
    source: Object = Field(alias="from", description="The object that waits.")
    to: Object = Field(description="The object that it waits for.")
    why: str
    count: int = Field(description="How many objects like `to` it waits for.")
    finalizer: str | None


class Evidence(BaseModel):
    text: str
    at: Time | None
    command: str | None = Field(description="A kubectl command that shows this evidence.")


class Cause(BaseModel):
    code: Code
    at: Object = Field(description="The last object in the chain whose deletion is blocked.")
    finalizer: str | None
    culprit: Object | None = Field(description="The object that blocks the deletion.")
    confidence: Confidence
    summary: str
    advice: str
    count: int = Field(description="How many objects in the chain are blocked in the same way.")
    evidence: list[str]
    evidence_details: list[Evidence]


class Destroyed(BaseModel):
    object: Object
    what: str
    external_id: str | None = Field(description="The volume's handle, or the resource's name at its provider.")


class Remedy(BaseModel):
    id: str = Field(description="Send it as `remedy` to `POST /plans`.")
    action: Action
    title: str
    object: Object = Field(description="The object that the remedy changes.")
    finalizer: str | None
    risk: Risk
    recommended: bool
    refused: str | None = Field(description="Why the remedy is not allowed. Null if it is allowed.")
    consequence: str
    make_sure: str | None = Field(description="What must be true before it is applied, and Limbo cannot check.")
    command: str
    destroys: list[Destroyed] = Field(description="What is lost if it lets the deletion finish. At most 50 are listed.")
    destroys_count: int


class Finding(BaseModel):
    id: str
    cluster: str
    state: State
    since: Time = Field(description="When the deletion was requested, or when the object lost its owner.")
    waiting_until: Time | None = Field(description="When the grace period ends, if nothing else blocks the deletion.")
    resolved: Time | None
    replaced: Replaced
    summary: str
    object: Object
    chain: list[Edge]
    causes: list[Cause]
    remedies: list[Remedy]
    unchecked: list[str] = Field(description="What Limbo could not read or rule out.")
    forced: list[str] = Field(
        description="Finalizers that their controller cannot have removed. `kubelet` stands for a force-deleted pod."
    )
    possibly_forced: list[str] = Field(description="Finalizers that were removed while their cause still held.")
    forced_by_plan: int | None = Field(description="The plan that forced the deletion, if Limbo did that.")
    stranded: list[Object] = Field(description="The first 50 objects that a force-deleted namespace left behind.")


class BlindSpot(BaseModel):
    cluster: str
    resource: str = Field(description="`*` for a cluster that is stale, still being listed, or not watched.")
    reason: str
    excluded: bool = Field(description="Whether the configuration excludes it on purpose.")


class Findings(BaseModel):
    items: list[Finding]
    blind_spots: list[BlindSpot]
    next: Next


class Incident(BaseModel):
    id: int
    cluster: str
    state: State
    severity: Literal["warning", "critical"]
    cause: Code
    confidence: Confidence
    culprit: Object | None
    finalizer: str | None
    summary: str
    findings: int = Field(description="The number of findings in your scope. `GET /findings?incident=ID` lists them.")
    kinds: dict[str, int]
    namespaces: list[str]
    teams: list[str]
    lead: str | None = Field(description="The id of its outermost finding.")
    next_action: str | None
    since: Time
    resolved: Time | None
    replaced: Replaced
    url: str


class Incidents(BaseModel):
    items: list[Incident]
    blind_spots: list[BlindSpot]
    next: Next


class Cluster(BaseModel):
    name: str
    uid: str | None = Field(description="The UID of kube-system, which identifies the cluster. Null if never read.")
    replaced: Time | None = Field(description="When Limbo last found another cluster under this name.")
    synced: bool = Field(description="Whether the API server responds, and each kind is listed or is a blind spot.")
    state: Literal["fresh", "blind", "syncing", "behind", "stale"] = Field(description="`blind`: partial coverage.")
    version: str
    heard: Time | None = Field(description="When its API server last responded.")
    error: str | None
    backlog: int | None = Field(description="Deletions that wait for a diagnosis. Null if your scope is limited.")
    blind_spots: list[BlindSpot]


class Clusters(BaseModel):
    items: list[Cluster]
    next: Next


class Problem(BaseModel):
    detail: str
