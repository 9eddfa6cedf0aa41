"""`limbo`. A command's module is imported only when it is run, so the one-shot commands never load Django."""

from __future__ import annotations

import importlib
import os
import sys
from typing import Annotated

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
    "web": "scaled",
    "watch": "scaled",
    "worker": "scaled",
    "beat": "scaled",
    "migrate": "scaled",
}


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"limbo {version('kube-limbo')}")
        raise typer.Exit


def _limbo(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Show the version and exit.")] = False,
) -> None:
    """What in your Kubernetes clusters is failing to delete, why, and the safest way to fix it."""


def build(names: list[str]) -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
    )
    app.callback()(_limbo)
    for name in names:
        command = getattr(importlib.import_module(f"dashboard.cli.{COMMANDS[name]}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def main() -> None:
    # Not setdefault: the shell may be set up for another Django project.
    os.environ["DJANGO_SETTINGS_MODULE"] = "dashboard.settings"
    if os.environ.get("LIMBO_PORT", "").startswith("tcp://"):
        del os.environ["LIMBO_PORT"]  # Kubernetes sets this in every pod beside a Service named limbo
    asked = sys.argv[1:2]
    build(asked if asked and asked[0] in COMMANDS else list(COMMANDS))()
