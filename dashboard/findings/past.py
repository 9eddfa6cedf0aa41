"""Pages through history, newest first, at a cost that does not depend on how much there is."""

from __future__ import annotations

from datetime import datetime
from typing import Any, Generic, NamedTuple, TypeVar

from django.core import signing
from django.db.models import Model, Q, QuerySet

from dashboard.accounts.paging import BadPage

# A filter that matches little would otherwise read every row. This many take a few tens of milliseconds.
WINDOW = 20_000

M = TypeVar("M", bound=Model)


class Past(NamedTuple, Generic[M]):
    rows: list[M]
    next: str | None
    searched_to: datetime | None = None  # set if the window ended before the page was full


def _older(field: str, moment: Any, pk: Any) -> Q:
    return Q(**{f"{field}__lte": moment}) & (Q(**{f"{field}__lt": moment}) | Q(pk__lt=pk))


def page(matching: QuerySet[M], field: str, limit: int, cursor: str | None, indexed: bool = False) -> Past[M]:
    """`field` is an indexed time. `indexed` says that an index already narrows `matching` to a few rows."""
    signer = signing.Signer(salt=f"past {matching.model._meta.label}")
    rest = Q(**{f"{field}__isnull": False})
    if cursor:
        try:
            rest = _older(field, *signer.unsign_object(cursor))
        except (signing.BadSignature, UnicodeError):
            raise BadPage("`cursor` is not one that this list gave. Start again without it.") from None
    order = (f"-{field}", "-pk")
    everything = matching.model._default_manager.filter(rest).order_by(*order).values_list(field, "pk")
    edge = None if indexed else next(iter(everything[WINDOW : WINDOW + 1]), None)
    if edge:
        rest &= Q(**{f"{field}__gte": edge[0]}) & (Q(**{f"{field}__gt": edge[0]}) | Q(pk__gte=edge[1]))
    rows = list(matching.filter(rest).order_by(*order)[: limit + 1])
    if len(rows) > limit:
        last = rows[limit - 1]
        return Past(rows[:limit], signer.sign_object([getattr(last, field).isoformat(), last.pk]))
    return Past(rows, signer.sign_object([edge[0].isoformat(), edge[1]]), edge[0]) if edge else Past(rows, None)
