"""Converts YAML nodes to the schema's structs.

The schema decides member scalar's type, not YAML. A namespace called `no` or `010` therefore stays a string.
"""

from __future__ import annotations

import re
from typing import Any

from msgspec import inspect
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from limbo.config.durations import parse_duration
from limbo.config.errors import ConfigFileError, Key, closest, key_path, quote, suggest
from limbo.config.safe_yaml import NULL, line_of
from limbo.config.schema import INTERNAL_FIELD, CatalogEntry, Config

RECEIVERS: Key = ("alerts", "receivers")
_BOOLEANS = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off"), False)
_CURLY_QUOTES = "\u2018\u2019\u201c\u201d\u201e"
_APPRISE_SERVICES = ("slack", "teams", "msteams", "email", "mail", "smtp", "discord", "telegram", "opsgenie")


def fields_of(struct: inspect.StructType) -> dict[str, inspect.Field]:
    """Return a section's fields by the key that the file uses."""
    return {field.encode_name: field for field in struct.fields if field.name != INTERNAL_FIELD}


def unwrap(expected: inspect.Type) -> inspect.Type:
    """Return the type without its metadata and without `| None`. In the file, None means an omitted key."""
    if isinstance(expected, inspect.Metadata):
        return unwrap(expected.type)
    if isinstance(expected, inspect.UnionType):
        return unwrap(next(member for member in expected.types if not isinstance(member, inspect.NoneType)))
    return expected


class Source:
    """One config file. It records the line of each key, so that later validation errors can point to it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.lines: dict[Key, int] = {}

    def config(self, node: Node) -> Config:
        config: Config = self._value(node, inspect.type_info(Config), ())
        return config

    def error(self, key: Key, problem: str) -> ConfigFileError:
        line = next((self.lines[key[:n]] for n in range(len(key), -1, -1) if key[:n] in self.lines), None)
        return ConfigFileError(self.name, problem, line, key_path(key))

    def _value(self, node: Node, expected: inspect.Type, key: Key) -> Any:
        self.lines.setdefault(key, line_of(node))
        expected = unwrap(expected)
        if isinstance(expected, inspect.StructType):
            return self._struct(node, expected, key)
        if isinstance(expected, inspect.VarTupleType):
            # A single item may be written without a list.
            items = node.value if isinstance(node, SequenceNode) else [node]
            if isinstance(node, MappingNode):
                raise self.error(key, "must be a list. Start member item with '- '.")
            return tuple(self._value(item, expected.item_type, (*key, n)) for n, item in enumerate(items))
        if isinstance(expected, inspect.DictType):
            entries = self._entries(node, key, "name: value").items()
            return {name: self._value(value, expected.value_type, (*key, name)) for name, value in entries}
        if not isinstance(node, ScalarNode):
            raise self.error(
                key, "must be one value, not a list or mapping. Quote text that contains ': ' or brackets."
            )
        if node.tag == NULL:
            raise self.error(key, "has no value. Give one, or remove the key. Quote a value that starts with # or &.")
        try:
            return _scalar(node.value.strip(), expected, secret=key[:2] == RECEIVERS)
        except ValueError as error:
            raise self.error(key, str(error)) from None

    def _entries(self, node: Node, key: Key, example: str) -> dict[str, Node]:
        if not isinstance(node, MappingNode):
            raise self.error(key, f"must be keys with values, like `{example}`, with a space after the colon.")
        self.lines.update({(*key, name.value): line_of(name) for name, _ in node.value})
        return {name.value: value for name, value in node.value}

    def _struct(self, node: Node, struct: inspect.StructType, key: Key) -> Any:
        fields = fields_of(struct)
        values = {}
        for name, value in self._entries(node, key, f"{next(iter(fields))}: …").items():
            if name in fields:
                if value.tag != NULL or fields[name].required:
                    values[fields[name].name] = self._value(value, fields[name].type, (*key, name))
            elif key or not name.startswith("x-"):  # as in Compose files, `x-` keys are a place for anchors
                raise self.error((*key, name), f"unknown key. {_key_advice(name, list(fields))}")
        for name, field in fields.items():
            if field.required and field.name not in values:
                raise self.error(key, f"{name!r} is missing. Add it.")
        if struct.cls is CatalogEntry:
            values[INTERNAL_FIELD] = frozenset(values)
        return struct.cls(**values)


def _scalar(text: str, expected: inspect.Type, secret: bool) -> Any:
    shown = "this value" if secret else quote(text)
    if text and text[0] in _CURLY_QUOTES and text[-1] in _CURLY_QUOTES:
        raise ValueError("is in curly quotes, which YAML reads as part of the text. Use straight quotes.")
    if "${" in text and not secret:
        raise ValueError("${VARIABLES} are expanded only in receivers. Write the value itself.")
    if isinstance(expected, inspect.TimeDeltaType):
        return parse_duration(text)
    if isinstance(expected, inspect.BoolType):
        if text.lower() not in _BOOLEANS:
            raise ValueError(f"{shown} is neither true nor false. Use one of those.")
        return _BOOLEANS[text.lower()]
    if isinstance(expected, inspect.IntType):
        if not re.fullmatch(r"[0-9]{1,9}", text):
            raise ValueError(f"{shown} is not a whole number from 0 up. Write only digits, like 10.")
        return int(text)
    if isinstance(expected, inspect.FloatType):
        if not re.fullmatch(r"[0-9]{0,9}\.?[0-9]{1,9}", text) or not float(text):
            raise ValueError(f"{shown} is not a number above zero. Write it like 5 or 0.5.")
        return float(text)
    if isinstance(expected, inspect.LiteralType):
        return _choice(text.lower(), [str(value) for value in expected.values], shown)
    return text


def _choice(text: str, choices: list[str], shown: str) -> str:
    if text in choices:
        return text
    if text in _APPRISE_SERVICES and "apprise" in choices:
        raise ValueError(f"{text} is reached through Apprise. Use `type: apprise`, with an Apprise URL.")
    raise ValueError(f"{shown} is not allowed here. {suggest(text, choices)}")


def _key_advice(name: str, allowed: list[str]) -> str:
    if name != name.lstrip():
        return "Indent with plain spaces: this line contains no-break spaces."
    if ":" in name:
        return "Put a space after the colon."
    sections = _sections_with_key(name, inspect.type_info(Config), "")
    if sections and not closest(name, allowed):
        return f"It belongs {' or '.join(sections)}; check the indentation. The keys here are: {', '.join(allowed)}."
    return suggest(name, allowed)


def _sections_with_key(name: str, expected: inspect.Type, path: str) -> list[str]:
    """Return where in the file a key with this name is valid."""
    expected = unwrap(expected)
    if isinstance(expected, inspect.VarTupleType):
        return _sections_with_key(name, expected.item_type, path)
    if not isinstance(expected, inspect.StructType):
        return []
    fields = fields_of(expected)
    sections = [f"under {path}" if path else "at the top level"] if name in fields else []
    for key, field in fields.items():
        sections += _sections_with_key(name, field.type, f"{path}.{key}".removeprefix("."))
    return sections
