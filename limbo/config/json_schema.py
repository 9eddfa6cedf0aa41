"""Builds the config file's JSON Schema, for editors.

msgspec's generator cannot describe Limbo's durations, or a single item in place of a list.
"""

from __future__ import annotations

from datetime import timedelta
from typing import Any

from msgspec import inspect

from limbo.config.convert import fields_of, unwrap
from limbo.config.durations import say_duration
from limbo.config.schema import CatalogEntry, Config
from limbo.records import Json

_DEFINITIONS: Json = {
    "duration": {
        "description": "Like 30s, 5m, 1h30m, 2 days, or a number of seconds.",
        "type": ["string", "number"],
        "pattern": "^[0-9.Pp]",
        "minimum": 0,
    },
    "text": {"type": ["string", "number", "boolean"]},
}


def json_schema() -> Json:
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Limbo's config file",
        **_describe(inspect.type_info(Config)),
        "patternProperties": {"^x-": {"description": "Ignored: a place for YAML anchors."}},
        "definitions": _DEFINITIONS,
    }


def _describe(expected: inspect.Type) -> Json:
    expected = unwrap(expected)
    if isinstance(expected, inspect.StructType):
        return _section(expected)
    if isinstance(expected, inspect.VarTupleType):
        item = _describe(expected.item_type)
        items = {"type": "array", "items": item}
        return items if isinstance(unwrap(expected.item_type), inspect.StructType) else {"anyOf": [items, item]}
    if isinstance(expected, inspect.DictType):
        return {"type": "object", "additionalProperties": _describe(expected.value_type)}
    if isinstance(expected, inspect.LiteralType):
        return {"enum": list(expected.values)}
    simple: dict[type, Json] = {
        inspect.TimeDeltaType: {"$ref": "#/definitions/duration"},
        inspect.StrType: {"$ref": "#/definitions/text"},
        inspect.BoolType: {"type": "boolean"},
        inspect.IntType: {"type": "integer", "minimum": 0},
        inspect.FloatType: {"type": "number", "exclusiveMinimum": 0},
    }
    return simple[type(expected)]


def _section(struct: inspect.StructType) -> Json:
    fields = fields_of(struct)
    # A catalog entry inherits omitted keys from the built-in entry, so it has no fixed defaults.
    properties = {
        name: _describe(field.type) | ({} if struct.cls is CatalogEntry else _default(field.default))
        for name, field in fields.items()
    }
    return {
        "description": struct.cls.__doc__,
        "type": "object",
        "properties": properties,
        "required": [name for name, field in fields.items() if field.required],
        "additionalProperties": False,
    }


def _default(value: Any) -> Json:
    if isinstance(value, timedelta):
        return {"default": say_duration(value)}
    return {"default": value} if isinstance(value, int | float) else {}
