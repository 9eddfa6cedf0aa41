"""`limbo`. A command's module is imported only when it is run, so the one-shot commands never load Django."""

from __future__ import annotations

import importlib
import os
import sys

import typer

# name → module in this package, which has a function or a Typer of that name
COMMANDS = {
    "demo": "demo",
    "up": "up",
    "scan": "scan",
    "explain": "explain",
    "preflight": "preflight",
    "wait": "wait",
    "check": "check",
    "token": "token",
    "user": "user",
    "audit": "audit",
    "web": "web",
    "watch": "watch",
}


def build(names: list[str]) -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback(help="What in your Kubernetes clusters is failing to delete, why, and the safest way to fix it.")(
        lambda: None
    )
    for name in names:
        command = getattr(importlib.import_module(f"dashboard.cli.{COMMANDS[name]}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def main() -> None:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "dashboard.settings")
    asked = sys.argv[1:2]
    build(asked if asked and asked[0] in COMMANDS else list(COMMANDS))()
