"""Filters the audit log and limits it to a user's scope, for the page, the exports and the API."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated, Any

from django.db.models import Q, QuerySet
from pydantic import AfterValidator, BaseModel, Field

from dashboard.accounts.audit import hash_chain
from dashboard.accounts.models import AuditEntry, AuditQuerySet, User
from dashboard.accounts.permissions.scope import Scope, scope_of
from dashboard.common import pagination

NEWEST_FIRST = ("-id",)
# These keys describe only the entry's own object. Others, such as the evidence, may name any object in the cluster.
WITHIN_SCOPE = frozenset(("requester", "approver", "risk", "remedy", "finalizer", "uid", "write", "before", "after"))


def _in_utc(moment: datetime) -> datetime:
    if not 1970 <= moment.year < 9999:
        raise ValueError("the year must be from 1970 to 9998")
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


Text = Annotated[str, Field(max_length=300, pattern=r"^[^\x00]*$")]
Moment = Annotated[datetime, AfterValidator(_in_utc)]


class Filters(BaseModel):
    q: Text = Field("", description="Part of the object's name, the reason, the remedy or the finding's namespace")
    actor: Text = ""
    action: Text = Field("", description="Such as `token.created`, or `token` for every `token.*` action")
    cluster: Text = ""
    namespace: Text = Field("", description="Of the entry's object, or of the finding that its plan is for")
    plan: int | None = Field(None, ge=0, lt=2**63)
    since: Moment | None = Field(None, description="A date or a time; UTC unless it includes a time zone")
    before: Moment | None = None


def select(user: User, filters: Filters) -> QuerySet[AuditEntry]:
    lookups = {
        "actor": filters.actor,
        "cluster": filters.cluster,
        "plan": filters.plan,
        "at__gte": filters.since,
        "at__lt": filters.before,
    }
    given = {lookup: value for lookup, value in lookups.items() if value not in ("", None)}
    found = AuditEntry.objects.visible_to(user).filter(**given)
    if filters.action:
        found = found.filter(Q(action=filters.action) | Q(action__startswith=f"{filters.action}."))
    plans = AuditQuerySet.plans
    if filters.namespace:
        found = found.filter(Q(scope=filters.namespace) | plans.for_findings_in(user, filters.namespace, "exact"))
    if text := filters.q:
        by_plan = plans.with_remedy(text) | plans.for_findings_in(user, text, "icontains")
        found = found.filter(Q(object__icontains=text) | Q(reason__icontains=text) | by_plan)
    return found


def scoped_json(entry: AuditEntry, scope: Scope) -> dict[str, Any]:
    """Return the entry without the data that `scope` may not see. `withheld` lists the omitted keys, if any."""
    shown = hash_chain.entry_json(entry)
    if entry.cluster and not scope.allows(entry.cluster, None) and (withheld := entry.data.keys() - WITHIN_SCOPE):
        data = {key: value for key, value in entry.data.items() if key in WITHIN_SCOPE}
        shown |= {"data": data, "withheld": sorted(withheld)}
    return shown


def oldest_first(user: User, filters: Filters) -> Iterator[dict[str, Any]]:
    """Yield the matching entries. They are read in batches, so a slow download needs no long transaction."""
    scope, found, cursor = scope_of(user), select(user, filters), None
    while True:
        rows, cursor = pagination.page(found, ("id",), 200, cursor)
        yield from (scoped_json(entry, scope) for entry in rows)
        if cursor is None:
            return
