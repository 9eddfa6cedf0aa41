"""Prints findings as JSON or YAML, in the same shape as the API, and chooses the exit code."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from itertools import chain

import msgspec
import yaml

from limbo.cli import terminal
from limbo.cli.options.cluster import Format
from limbo.cli.terminal import Exit
from limbo.diagnosis.core.model import Diagnosis
from limbo.diagnosis.core.serialize import blind_spot_json, finding_json
from limbo.diagnosis.incidents import FLAGGED
from limbo.records import BlindSpot, Json


def document(cluster: str, diagnoses: Iterable[Diagnosis], spots: Iterable[BlindSpot], lazy: bool = False) -> Json:
    """Return a document for `print_document`. If `lazy`, its items are built as they are printed, to save memory."""
    items = (finding_json(cluster, diagnosis) for diagnosis in diagnoses)
    return {
        "items": items if lazy else list(items),
        "blind_spots": [blind_spot_json(cluster, spot) for spot in spots],
        "next": None,
    }


def print_document(content: Json, form: Format) -> None:
    """Print the document as ASCII with escapes, which works in any locale and contains no control characters."""
    items = content.get("items")
    first = next(items, None) if isinstance(items, Iterator) else None
    whole = _text(content | {"items": []} if isinstance(items, Iterator) else content, form)
    if first is None or items is None:
        terminal.write(f"{whole}\n")
        return
    before, _, after = whole.partition(" []")  # `items` is the first key
    opening, separator, closing = ("\n", "\n", "") if form == "yaml" else (" [\n    ", ",\n    ", "\n  ]")
    for number, item in enumerate(chain([first], items)):
        text = _text([item], form) if form == "yaml" else _text(item, form).replace("\n", "\n    ")
        terminal.write(f"{separator if number else before + opening}{text}")
    terminal.write(f"{closing}{after}\n")


def _text(value: object, form: Format) -> str:
    value = msgspec.to_builtins(value)  # PyYAML cannot write enums
    if form == "yaml":
        dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
        return yaml.dump(value, Dumper=dumper, sort_keys=False, width=1_000_000).removesuffix("\n")
    # The json module escapes non-ASCII characters, but it is slow at indenting.
    return msgspec.json.format(json.dumps(value))


def exit_code(diagnoses: Iterable[Diagnosis], spots: Iterable[BlindSpot]) -> Exit:
    if any(diagnosis.state in FLAGGED for diagnosis in diagnoses):
        return Exit.FOUND
    return Exit.BLIND if any(not spot.excluded for spot in spots) else Exit.CLEAN
