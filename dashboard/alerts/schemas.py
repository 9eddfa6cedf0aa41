"""The API's JSON for alerts. Ninja reads each field from the returned object, by its name or its `validation_alias`."""

from typing import Annotated, Any, Generic, TypeVar

from ninja import Schema
from pydantic import BeforeValidator, ConfigDict, Field

from dashboard.alerts.models import Attempt, Delivery, Silence
from dashboard.alerts.scoped import Viewer
from limbo.diagnosis.core.serialize import timestamp

Timestamp = Annotated[str, BeforeValidator(timestamp)]
NonEmpty = Annotated[bool, BeforeValidator(lambda value: bool(value))]
Ids = Annotated[list[int], BeforeValidator(lambda rows: [row.id for row in rows])]
Authors = Annotated[list[str], BeforeValidator(lambda rows: [row.by for row in rows])]


T = TypeVar("T")


class Page(Schema, Generic[T]):
    items: list[T]
    next: str | None


class AlertItem(Schema):
    id: int = Field(validation_alias="row.id")
    cluster: str = Field(validation_alias="row.cluster.name")
    cause: str = Field(description="The incident's cause, or `stale-cluster` or `blind-spot`")
    incident: int | None = Field(validation_alias="row.incident_id")
    state: str = Field(
        validation_alias="row.state", description="waiting, firing, resolved, closed, withdrawn or replaced"
    )
    severity: str = Field(validation_alias="row.severity")
    summary: str
    fired: Timestamp | None = Field(validation_alias="row.fired")
    ended: Timestamp | None = Field(validation_alias="row.ended")
    acknowledged_by: Authors = Field(validation_alias="acknowledgements")
    silences: Ids
    url: str


class AlertList(Page[AlertItem]):
    """One page of alerts."""


class SilenceTerms(Schema):
    duration: str | int = Field(description="Such as `2h` or `3d`; a number is seconds", examples=["2h"])
    reason: str


class NewSilence(SilenceTerms):
    # A misspelled `namespaces` would otherwise silence the whole cluster.
    model_config = ConfigDict(extra="forbid")

    cluster: str
    namespaces: list[str] = Field([], description="Leave empty to silence the whole cluster", max_length=1000)


class SilenceItem(Schema):
    id: int
    cluster: str = Field(validation_alias="cluster.name")
    namespaces: list[str]
    one_alert: NonEmpty = Field(validation_alias="key", description="False if the silence applies to every alert")
    reason: str
    by: str
    at: Timestamp
    expires: Timestamp

    @staticmethod
    def resolve_namespaces(silence: Silence, context: Any) -> list[str]:
        return Viewer.of(context["request"]).namespaces(silence)


class SilenceList(Page[SilenceItem]):
    """One page of silences."""


class ReceiverItem(Schema):
    name: str
    type: str
    state: str = Field(description="untried, working or failing")
    outcome: str = Field(validation_alias="outlet.outcome")
    tried: Timestamp | None = Field(validation_alias="outlet.tried")
    pending: int


class ReceiverList(Page[ReceiverItem]):
    """One page of receivers."""


class AttemptItem(Schema):
    at: Timestamp
    seconds: float | None = Field(description="Null while the attempt is in progress, or if the process died")
    accepted: bool
    outcome: str


class DeliveryItem(Schema):
    id: int
    alert: int | None = Field(validation_alias="alert_id")
    receiver: str
    event: str
    state: str = Field(description="pending, sent, failed, dropped, or withheld by the flood limit")
    outcome: str
    text: str = Field(description="Empty unless the whole cluster is in your scope")
    created: Timestamp
    finished: Timestamp | None
    attempts: list[AttemptItem] = Field(description="The last 20, newest first")

    @staticmethod
    def resolve_attempts(delivery: Delivery) -> list[Attempt]:
        return getattr(delivery, "latest", [])

    @staticmethod
    def resolve_text(delivery: Delivery, context: Any) -> str:
        return Viewer.of(context["request"]).text_of(delivery)


class DeliveryList(Page[DeliveryItem]):
    """One page of deliveries."""
