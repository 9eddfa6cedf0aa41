"""Results go to stdout as Markdown, and progress to stderr."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Collection, Iterable, Sequence

_BEGAN = time.monotonic()


def say(text: str) -> None:
    minutes, seconds = divmod(round(time.monotonic() - _BEGAN), 60)
    print(f"{minutes}:{seconds:02} {text}", file=sys.stderr, flush=True)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def chosen(parser: argparse.ArgumentParser, asked: Collection[str], known: Collection[str]) -> list[str]:
    """In their own order, and all of them if none is asked for."""
    if unknown := [name for name in asked if name not in known]:
        parser.error(f"there is no {unknown[0]!r}. Choose from: {', '.join(known)}.")
    return [name for name in known if name in asked or not asked]


def positive(text: str) -> float:
    """For argparse."""
    if not 0 < (number := float(text)) < float("inf"):
        raise argparse.ArgumentTypeError(f"{text} is not above zero")
    return number
