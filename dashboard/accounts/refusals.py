"""Defines the exception for a request that Limbo declines, and the ways in which a page reports it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.contrib import messages
from django.forms import Form
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render

from dashboard.common.errors import HttpError


class Refusal(HttpError):
    """An HTTP status, and one line that says what is wrong and what to do about it.

    The API returns both as JSON, and a command prints the line. In a view, `requires` calls `refusal_page`, unless the
    view catches the refusal first with `refusal_as_message`.
    """


def refusal_page(request: HttpRequest, refusal: Refusal) -> HttpResponse:
    if refusal.status_code == 404:
        raise Http404(refusal.message)
    return render(request, "accounts/refused.html", {"message": refusal.message}, status=refusal.status_code)


@contextmanager
def refusal_as_message(request: HttpRequest, including_404: bool = False) -> Iterator[None]:
    """Show a refusal as an error message on the next page.

    By default a 404 is raised again, because the next page is usually that of the missing object.
    """
    try:
        yield
    except Refusal as refusal:
        if refusal.status_code == 404 and not including_404:
            raise
        messages.error(request, refusal.message)


def cleaned_data(form: Form, status: int = 400) -> dict[str, Any]:
    """Return the form's cleaned data, or raise its first error as a refusal."""
    for name, errors in form.errors.items():
        raise Refusal(status, f"{form[name].label}: {errors[0]}" if name in form.fields else str(errors[0]))
    return form.cleaned_data
