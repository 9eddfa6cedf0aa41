"""The page that shows an incident's report, and its download."""

from django.http import Http404, HttpRequest, HttpResponse
from django.utils.http import content_disposition_header
from django.utils.safestring import mark_safe
from django.views.decorators.http import require_safe

from dashboard.accounts.models import Role, User
from dashboard.accounts.permissions.decorators import requires, user_of
from dashboard.findings.views.base import Context, page
from dashboard.reports import incident
from dashboard.reports.facts import facts_of


def _html(markdown: str) -> str:
    from markdown_it import MarkdownIt  # imported on first use, to save memory

    # No report has links, images or HTML, so none is rendered even if some text were not escaped.
    renderer = MarkdownIt("commonmark", {"html": False}).disable(["link", "image", "autolink", "reference"])
    return str(renderer.render(markdown))


def _markdown(request: HttpRequest, user: User, id: int) -> str:
    if not (facts := facts_of(id, user)):
        raise Http404
    return incident.report(facts, "redact" in request.GET)


@page("reports/incident.html")
def report(request: HttpRequest, user: User, id: int) -> Context:
    markdown = _markdown(request, user, id)
    title, _, body = markdown.partition("\n")
    html = _html(body)
    return {
        "title": title.removeprefix("# "),
        "markdown": markdown,
        "html": mark_safe(html),
        "redacted": "redact" in request.GET,
    }


@requires(Role.VIEWER)
@require_safe
def download(request: HttpRequest, id: int) -> HttpResponse:
    headers = {"Content-Disposition": content_disposition_header(True, f"limbo-incident-{id}.md")}
    markdown = _markdown(request, user_of(request), id)
    return HttpResponse(markdown, content_type="text/markdown; charset=utf-8", headers=headers)
