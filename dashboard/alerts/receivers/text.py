"""Keeps what a cluster said from acting as markup, wherever it is shown."""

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
    """One line, without backticks, control characters or changes of direction."""
    line = " ".join(text.replace("`", "").split())
    return "".join(char for char in line if not unicodedata.category(char).startswith("C"))


def inert(text: str) -> str:
    """Plain, and unable to mention anyone, disguise a link or change a style."""
    swapped = _EMPHASIS.sub("\N{FULLWIDTH LOW LINE}", plain(text).translate(_LOOK_ALIKES))
    return _ENTITY.sub(f"&{_BREAK}", swapped)


def clip(text: str, most: int) -> str:
    """To a number of UTF-8 bytes, which is within the limit however a receiver counts characters."""
    data = text.encode()
    return text if len(data) <= most else data[: most - 3].decode(errors="ignore") + "…"
