"""Prints the names that users' scripts, config files and dashboards depend on, one `section: name` to a line.

It runs as its own process, because it watches which variables the settings read and turns single sign-on on.
"""

import os
import re
import subprocess
import sys
import tempfile
import tomllib
import typing
from datetime import UTC, datetime
from enum import EnumType
from importlib.metadata import EntryPoint
from pathlib import Path
from unittest import mock

import django
import typer
from django.core.management import call_command
from django.db import connection
from django.test import Client
from django.urls import URLResolver, get_resolver

from tests.support.server import environment

ROOT = Path(sys.modules["tests"].__file__).parent.parent
SCRIPTS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]


def read_surface():
    """Return this module's output for the code in the checkout."""
    with tempfile.TemporaryDirectory() as folder:
        variables = environment(
            DJANGO_SETTINGS_MODULE=".".join(["dashboard", "settings"]),  # pinned: safe from a search and replace
            PYTHONPATH=ROOT,
            LIMBO_DATA_DIR=folder,
            LIMBO_OIDC_ISSUER="http://127.0.0.1",  # never contacted
            LIMBO_OIDC_CLIENT_ID="limbo",
            LIMBO_OIDC_ADMIN_GROUPS="admins",
        )
        done = subprocess.run([sys.executable, __file__], env=variables, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def json_fields(value, path=""):
    """Yield the path of every key in a JSON value, such as `.items[].id`."""
    if isinstance(value, dict):
        for key, child in value.items():
            yield f"{path}.{key}"
            yield from json_fields(child, f"{path}.{key}")
    elif isinstance(value, list):
        for child in value:
            yield from json_fields(child, f"{path}[]")


def schema_fields(schema, path):
    """Yield a JSON Schema's properties, types, references and allowed values."""
    for name, child in schema.get("properties", {}).items():
        yield f"{path}.{name}"
        yield from schema_fields(child, f"{path}.{name}")
    for child in schema.get("anyOf", []) + schema.get("allOf", []):
        yield from schema_fields(child, path)
    if "items" in schema:
        yield from schema_fields(schema["items"], f"{path}[]")
    if "$ref" in schema:
        yield f"{path} is {schema['$ref'].rpartition('/')[2]}"
    if isinstance(schema.get("type"), str) and schema["type"] not in ("array", "object", "null"):
        yield f"{path} is {schema['type']}"
    yield from (f"{path} = {value}" for value in schema.get("enum", ()))


def set_up_django():
    """Load the settings, and return the variables that they read."""
    read, lookup = set(), type(os.environ).__getitem__
    with mock.patch.object(type(os.environ), "__getitem__", lambda self, name: read.add(name) or lookup(self, name)):
        django.setup()
    call_command("migrate", verbosity=0)
    return {name for name in read if name.startswith("LIMBO_") or name in ("DATABASE_URL", "REDIS_URL")}


def other_variables():
    """Yield the variables that the source names, for those that are read only when they are needed."""
    for package in ROOT.glob("*/__init__.py"):
        if package.parent.name not in ("tests", "bench"):
            for module in package.parent.rglob("*.py"):
                yield from re.findall(r'"(LIMBO_[A-Z_]*[A-Z])"', module.read_text())


def load_script(name):
    return EntryPoint(name, SCRIPTS[name], "console_scripts").load()


def commands():
    with mock.patch.object(typer.Typer, "__call__", autospec=True) as run, mock.patch.object(sys, "argv", ["limbo"]):
        load_script("limbo")()
    return command_names(typer.main.get_command(run.call_args.args[0]), "limbo")


def command_names(command, path):
    yield path
    arguments = [param for param in command.params if param.param_type_name == "argument"]
    for param in command.params:
        name = f"argument {arguments.index(param) + 1}" if param in arguments else max(param.opts, key=len)
        yield f"{path} {name}"
        if param not in arguments:
            yield from (f"{path} {name} or {other}" for other in param.opts + param.secondary_opts if other != name)
        variables = [param.envvar] if isinstance(param.envvar, str) else param.envvar or ()
        yield from (f"{path} {name} or ${variable}" for variable in variables)
        yield from (f"{path} {name} = {choice}" for choice in choices(param))
    for name, child in getattr(command, "commands", {}).items():
        yield from command_names(child, f"{path} {name}")


def choices(param):
    if hasattr(param, "type"):  # older versions of Typer
        return getattr(param.type, "choices", ())
    annotation = param.type_descriptor.annotation
    return [member.value for member in annotation] if isinstance(annotation, EnumType) else literals(annotation)


def literals(annotation):
    return typing.get_args(annotation) if typing.get_origin(annotation) is typing.Literal else ()


def routes(patterns, prefix="/"):
    for entry in patterns:
        # A parameter's name is not part of the address.
        path = prefix + re.sub(r"\?P<\w+>|[\^$\\]|:\w+(?=>)", "", str(entry.pattern))
        yield from routes(entry.url_patterns, path) if isinstance(entry, URLResolver) else [path]


def all_routes():
    from dashboard.findings.routing import websocket_urlpatterns
    from dashboard.server.http.api_routes import URLCONF
    from dashboard.server.http.health import PATHS

    return [*routes(get_resolver(URLCONF).url_patterns), *routes(websocket_urlpatterns, "websocket /"), *PATHS]


def openapi():
    response = Client(SERVER_NAME="localhost").get("/api/v1/openapi.json")
    assert response.status_code == 200
    return response.json()


def operations(document):
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            name = f"{method.upper()} {path}"
            yield name
            for parameter in operation.get("parameters", ()):
                yield from schema_fields({"properties": {parameter["name"]: parameter["schema"]}}, f"{name} params")
            for part, body in {"body": operation.get("requestBody", {}), **operation["responses"]}.items():
                for content in body.get("content", {}).values():
                    yield from schema_fields(content["schema"], f"{name} {part}")


def components(document):
    for name, schema in document["components"]["schemas"].items():
        yield name
        yield from schema_fields(schema, name)


def config_keys():
    from limbo.config.json_schema import json_schema

    return (line for line in schema_fields(json_schema(), "") if " is " not in line)


def webhook_fields():
    import msgspec

    from dashboard.alerts.delivery.message import Event, Message
    from dashboard.alerts.receivers.webhook import payload

    now = datetime.now(UTC)
    fields = {"at": now, "since": now, "token": "t", "cluster": "c", "cause": "paused", "summary": "s", "url": "u"}
    for event in Event:
        body = payload(msgspec.convert(fields | {"event": event.value}, Message))
        yield f"event {body['event']} has status {body['status']}"
        yield from json_fields(body)


def metrics():
    from dashboard.alerts.metrics.collector import Metrics

    for family in Metrics().collect():
        yield f"{family.name} is a {family.type}"
        yield from (f"{family.name} has label {label}" for label in family._labelnames)


def celery_tasks():
    from dashboard.celery import app

    app.loader.import_default_modules()
    yield f"queue {app.conf.task_default_queue}"
    yield from (name for name in app.tasks if not name.startswith("celery."))


def main():
    variables = set_up_django()
    document = openapi()
    schemas = document["components"]["schemas"]
    sections = {
        "script": [name for name in SCRIPTS if callable(load_script(name))],
        "command": commands(),
        "setting": variables,
        "variable": set(other_variables()) - variables,
        "config": config_keys(),
        "route": all_routes(),
        "operation": operations(document),
        "component": components(document),
        "cause": schemas.get("Code", {}).get("enum", ()),
        "action": schemas.get("Action", {}).get("enum", ()),
        "webhook": webhook_fields(),
        "metric": metrics(),
        "task": celery_tasks(),
        "table": connection.introspection.table_names(),
    }
    for section, names in sections.items():
        for name in sorted(set(names)):
            print(f"{section}: {name}")


if __name__ == "__main__":
    main()
