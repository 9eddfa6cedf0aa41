"""Renders docs/causes.md as help pages. Limbo serves them itself, because many clusters are air-gapped."""

import re
from functools import cache
from pathlib import Path

from django.urls import reverse
from django.utils.safestring import SafeString, mark_safe

_PACKAGE = Path(__file__).resolve().parents[2]
_IN_WHEEL, _IN_CHECKOUT = _PACKAGE / "causes.md", _PACKAGE.parent / "docs" / "causes.md"


@cache
def sections() -> dict[str, str]:
    source = (_IN_WHEEL if _IN_WHEEL.exists() else _IN_CHECKOUT).read_text("utf-8")
    _, *parts = re.split(r"^## `?([^\n`]+)`?$", source, flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def section(code: str) -> SafeString:
    from markdown_it import MarkdownIt  # imported on first use, to save memory

    def relink(link: re.Match[str]) -> str:
        """Link to another cause's help page. The other docs are not served, so their links become plain text."""
        target = link[2].removeprefix("#")
        if target in sections():
            return f"[{link[1]}]({reverse('cause-help', args=[target])})"
        return link[0] if target.startswith("https://") else link[1]

    source = re.sub(r"\[([^\]]+)\]\(([^)\s]+)\)", relink, sections()[code])
    source = re.sub(r"^#(##+ )", r"\1", source, flags=re.MULTILINE)
    html: str = MarkdownIt("commonmark", {"html": False}).enable("table").render(source)
    return mark_safe(html.replace("<table>", '<table class="table">'))
