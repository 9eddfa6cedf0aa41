"""Cursor pagination. A cursor stores the last row's sort values, so added or deleted rows do not shift the pages."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from functools import reduce
from typing import Any, TypeVar

from django.core import signing
from django.core.exceptions import BadRequest, FieldDoesNotExist
from django.db.models import F, Model, Q, QuerySet

from dashboard.common.errors import HttpError

DEFAULT_LIMIT = 100
MAX_LIMIT = 1000

M = TypeVar("M", bound=Model)


class BadPage(HttpError, BadRequest):
    """An invalid limit or cursor. Both pages and the API respond with 400."""

    def __init__(self, message: str) -> None:
        super().__init__(400, message)


def page(
    queryset: QuerySet[M], order: tuple[str, ...], limit: int = DEFAULT_LIMIT, cursor: str | None = None
) -> tuple[list[M], str | None]:
    """Return one page of rows and the cursor for the next page.

    `order` is the same as for `order_by`, and may name annotations. The primary key breaks ties, and nulls come last.
    """
    if not 1 <= limit <= MAX_LIMIT:
        raise BadPage(f"`limit` must be from 1 to {MAX_LIMIT}. Pass `next` as `cursor` for more.")
    model = queryset.model
    if order[-1].lstrip("-") not in ("pk", model._meta.pk.name):
        order = (*order, "-pk" if order[-1].startswith("-") else "pk")
    salt = f"page {model._meta.label} {order}"
    queryset = queryset.order_by(*(_sorted(model, term) for term in order))
    if cursor:
        try:
            position = signing.Signer(salt=salt).unsign_object(cursor)
        except (signing.BadSignature, UnicodeError):
            raise BadPage("`cursor` is not valid for this list. Start again without it.") from None
        queryset = queryset.filter(_after(model, order, position))
    rows = list(queryset[: limit + 1])
    if len(rows) <= limit:
        return rows, None
    position = [_value(rows[limit - 1], term.lstrip("-")) for term in order]
    return rows[:limit], signing.Signer(salt=salt).sign_object(position)


def _nullable(model: type[Model], name: str) -> bool:
    try:
        return name != "pk" and bool(model._meta.get_field(name).null)
    except FieldDoesNotExist:  # an annotation, or a field of a related row
        return True


def _sorted(model: type[Model], term: str) -> Any:
    name = term.lstrip("-")
    if not _nullable(model, name):  # NULLS LAST would stop the database from using an index
        return term
    return F(name).desc(nulls_last=True) if term.startswith("-") else F(name).asc(nulls_last=True)


def _after(model: type[Model], order: tuple[str, ...], position: Sequence[Any]) -> Q:
    name, value = order[0].lstrip("-"), position[0]
    rest = _after(model, order[1:], position[1:]) if order[1:] else None
    null = Q(**{f"{name}__isnull": True})
    if value is None:
        return null & (rest or Q(pk__in=[]))
    lookup = "lt" if order[0].startswith("-") else "gt"
    later = Q(**{f"{name}__{lookup}": value})
    if rest:  # the redundant bound lets the database start from the cursor in an index
        later = Q(**{f"{name}__{lookup}e": value}) & (later | rest)
    return later | null if _nullable(model, name) else later


def _value(row: Model, name: str) -> Any:
    value: Any = reduce(lambda holder, part: holder and getattr(holder, part), name.split("__"), row)
    if isinstance(value, Model):
        return value.pk
    return value.isoformat() if isinstance(value, datetime) else value
