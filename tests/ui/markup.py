"""Reads a rendered page without a browser."""

import html
import re


def text(page):
    """Return the visible text of the page's <main> element."""
    main = re.sub(r"<pre id=\"markdown\".*?</pre>", "", page.partition("<main")[2].partition("</main>")[0], flags=re.S)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", re.sub(r"</?(code|b|time|wbr)\b[^>]*>", "", main))).split())
