"""Escapes text from a cluster, so that receivers do not interpret it as markup."""

from __future__ import annotations

import re
import unicodedata

_BREAK = "\N{ZERO WIDTH SPACE}"
# Each chat service escapes differently, and some not at all, so these are swapped for look-alikes.
_LOOK_ALIKES = str.maketrans(
    {
        "<": "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}",
        ">": "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}",
        "[": "(",
        "]": ")",
        "*": "\N{ASTERISK OPERATOR}",
        "~": "\N{TILDE OPERATOR}",
        "|": "\N{BROKEN BAR}",
        "@": f"@{_BREAK}",
    }
)
_EMPHASIS = re.compile(r"(?<![^\W_])_|_(?![^\W_])")
_ENTITY = re.compile(r"&(?=#?\w+;)")


def plain(text: str) -> str:
    """Return the text as one line, without backticks, control characters or text direction marks."""
    line = " ".join(text.replace("`", "").split())
    if line.isprintable():  # the usual case, and 100 times faster to check
        return line
    return "".join(char for char in line if not unicodedata.category(char).startswith("C"))


def escape_markup(text: str) -> str:
    """Return plain text that cannot mention anyone, disguise a link or change the formatting."""
    swapped = _EMPHASIS.sub("\N{FULLWIDTH LOW LINE}", plain(text).translate(_LOOK_ALIKES))
    return _ENTITY.sub(f"&{_BREAK}", swapped)


def clip(text: str, most: int) -> str:
    """Truncate to `most` UTF-8 bytes, which fits the limit no matter how a receiver counts characters."""
    data = text.encode()
    return text if len(data) <= most else data[: most - 3].decode(errors="ignore") + "…"
