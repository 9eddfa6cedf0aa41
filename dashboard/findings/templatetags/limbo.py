"""Template filters and components that all pages share. They escape their input."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any

from django import template
from django.contrib.messages.storage.base import Message
from django.utils import timezone
from django.utils.html import escape, format_html
from django.utils.safestring import SafeString, mark_safe

from dashboard import runtime
from dashboard.accounts.models import Role
from dashboard.common import database_health
from dashboard.findings.presenters import navigation, text
from dashboard.findings.queries import cluster_status
from limbo.config.durations import say_duration

register = template.Library()

CLUSTERS_NAMED = 3
_NAME = re.compile(r"`([^`]+)`")
# Each tone has its own icon, so that colour is never the only signal.
_TONE_ICONS = {"bad": "stop", "warn": "alert", "good": "ok", "info": "info", "violet": "box", "plain": ""}
_LOOKS = {
    word: (tone, glyph or _TONE_ICONS[tone])
    for tone, glyph, words in (
        ("bad", "", "stuck critical firing failed failing down gone error high stale"),
        ("bad", "clock", "behind"),
        ("bad", "ban", "refused rejected denied forbidden"),
        ("warn", "", "warning medium forced guess reverted"),
        ("warn", "clock", "needs-approval retrying"),
        ("warn", "blind", "blind unserved"),
        ("good", "", "resolved running watching fresh low done applied succeeded delivered sent approved"),
        ("info", "", "ready acknowledged control-plane"),
        ("info", "hourglass", "deleting syncing backlog applying pending queued"),
        ("violet", "", "leftover"),
        ("plain", "clock", "waiting expired"),
        ("plain", "help", "unknown"),
        ("plain", "history", "replaced"),
        ("plain", "ban", "excluded silenced cancelled"),
    )
    for word in words.split()
}

# Badges whose label is not the capitalized value.
_LABELS = {
    "deleting": "Terminating",
    "blind": "Partial coverage",
    "replaced": "Cluster replaced",
    "unserved": "Not served",
    "unfollowed": "Not watched",
}

register.filter("cause_title", text.cause_title)
register.filter("tone", lambda state: _LOOKS[state][0])
register.filter("glyph", lambda state: _LOOKS[state][1])


@register.filter
def sentence(text: object) -> SafeString:
    """Escape the text, and show its `names` as code."""
    return mark_safe(_NAME.sub(r"<code>\1</code>", escape(text or "")))


@register.filter
def plain(text: object) -> str:
    return _NAME.sub(r"\1", str(text or ""))


@register.filter
def number(count: int | None) -> str:
    return f"{count or 0:,}"


@register.filter
def duration(length: float | timedelta | None) -> str:
    if length is None:
        return "—"
    return say_duration(length if isinstance(length, timedelta) else timedelta(seconds=length))


def _time(moment: datetime, style: str, text: str) -> SafeString:
    utc = moment.astimezone(UTC)
    stamp, title = utc.isoformat(timespec="milliseconds"), f"{utc:%Y-%m-%d %H:%M:%S} UTC"
    return format_html('<time datetime="{}" title="{}" data-style="{}">{}</time>', stamp, title, style, text or title)


@register.filter
def when(moment: datetime | None) -> str:
    """Return a <time> that shows in the reader's time zone, with UTC on hover."""
    return _time(moment, "when", "") if moment else "—"


@register.filter
def age(moment: datetime | None) -> str:
    return _time(moment, "age", duration(timezone.now() - moment)) if moment else "—"


@register.filter
def ago(moment: datetime | None) -> str:
    if not moment:
        return "never"
    past = timezone.now() - moment
    return _time(moment, "ago", f"{duration(past)} ago" if past >= timedelta(0) else f"in {duration(-past)}")


@register.simple_tag
def icon(name: str) -> str:
    return format_html('<svg class="icon" aria-hidden="true"><use href="#i-{}"/></svg>', name) if name else ""


@register.simple_tag
def badge(word: str, label: str = "", tone: str = "") -> SafeString:
    tone, glyph = (tone, _TONE_ICONS[tone]) if tone else _LOOKS.get(str(word), ("plain", ""))
    label = label or _LABELS.get(str(word)) or str(word).replace("-", " ").capitalize()
    return format_html('<span class="badge {}">{}{}</span>', tone, icon(glyph), label)


@register.simple_tag
def risk(level: str) -> SafeString:
    return badge(level, f"{str(level).capitalize()} risk")


@register.simple_tag
def confidence(level: str) -> SafeString:
    bars = mark_safe('<span class="bars" aria-hidden="true"><i></i><i></i><i></i></span>')
    return format_html('<span class="confidence {}">{}{}</span>', level, bars, str(level).capitalize())


@register.simple_block_tag
def callout(content: SafeString, tone: str = "info", glyph: str = "") -> SafeString:
    return format_html('<div class="callout {}">{}<div>{}</div></div>', tone, icon(glyph or _TONE_ICONS[tone]), content)


@register.simple_tag
def flash(message: Message) -> SafeString:
    tone = {"error": "bad", "warning": "warn", "success": "good"}.get(message.level_tag, "info")
    return format_html('<div role="status">{}</div>', callout(sentence(message.message), tone))


@register.inclusion_tag("parts/command.html")
def command(text: str) -> dict[str, str]:
    return {"text": text}


@register.inclusion_tag("parts/empty.html", takes_context=True)
def empty_state(context: Any, title: str = "", text: str = "", glyph: str = "search", tone: str = "") -> dict[str, str]:
    """Show that a list is empty. A later page with no rows does not prove that, so it links to the first instead."""
    skipped = getattr(context.get("filters"), "skip", 0)
    if skipped or ("request" in context and context["request"].GET.get("cursor")):
        first = pager(context, None, "skip" if skipped else "cursor")["first"]
        return {"title": "There are no more rows", "glyph": "list", "first": first}
    return {"title": title, "text": text, "glyph": glyph, "tone": tone}


@register.inclusion_tag("parts/pager.html", takes_context=True)
def pager(context: Any, next_cursor: str | int | None, name: str = "cursor") -> dict[str, str]:
    request = context["request"]
    query = request.GET.copy()
    first = f"{request.path}?{query.urlencode()}" if query.pop(name, None) else ""
    query[name] = str(next_cursor)
    return {"first": first, "next": f"{request.path}?{query.urlencode()}" if next_cursor else ""}


register.simple_tag(navigation.menu)


@register.filter
def outdated(statuses: list[cluster_status.ClusterStatus]) -> list[cluster_status.ClusterStatus]:
    return [status for status in statuses if status.problem or status.backlog]


@register.inclusion_tag("parts/freshness.html", takes_context=True)
def freshness(context: Any) -> dict[str, Any]:
    statuses = context.get("cluster_statuses") or cluster_status.cluster_statuses(context["request"].user)
    named, rest = statuses[:CLUSTERS_NAMED], statuses[CLUSTERS_NAMED:]
    return {"named": named, "rest": rest, "degraded": sum(not status.complete for status in rest)}


@register.inclusion_tag("parts/config_problems.html", takes_context=True)
def config_problems(context: Any) -> dict[str, Any]:
    """Show what the last reload found wrong. That names files and other teams' clusters, so only admins see it."""
    return {"problems": runtime.problems() if context["request"].user.can(Role.ADMIN) else []}


@register.inclusion_tag("parts/database_banner.html", takes_context=True)
def database_banner(context: Any) -> dict[str, Any]:
    fault = database_health.fault
    return {"fault": fault, "is_admin": fault and context["request"].user.can(Role.ADMIN)}
