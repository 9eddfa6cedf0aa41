"""The settings for one run of a command, and its client for a cluster or for a Limbo server."""

from __future__ import annotations

import copy
import inspect
import os
import re
from collections.abc import Callable
from datetime import datetime
from functools import cached_property, partial, wraps
from typing import TYPE_CHECKING, Any, TypeVar

import typer
from msgspec.structs import replace

from limbo.cli import terminal
from limbo.cli.options import cluster as options
from limbo.cli.printers.shell import REPEATED
from limbo.cli.printers.structured import print_document
from limbo.config import kubeconfig_folder
from limbo.config.clusters import ClusterFinder, same_file
from limbo.config.durations import parse_duration_flag
from limbo.config.errors import UsageError
from limbo.config.load import load_config
from limbo.config.schema import ClusterConfig, Config
from limbo.kube.client import Client
from limbo.kube.credentials import Credentials
from limbo.kube.discovery import Discovery, discover
from limbo.records import Json
from limbo.remote import logins
from limbo.remote.client import Server
from limbo.sources.list_all import ListKind, records_only
from limbo.sources.live import LiveCluster
from limbo.sources.memory import MemoryCluster

if TYPE_CHECKING:
    from limbo.cli.printers.findings import FindingsPrinter
    from limbo.sources.file_cluster import FileCluster

T = TypeVar("T")

# A server has its own setting for each of these. The value is the environment variable that can set the option.
_LOCAL_ONLY = {
    "kubeconfig": "",
    "stuck_after": "LIMBO_STUCK_AFTER",
    "config": "LIMBO_CONFIG",
    "paths": "",
    "dry_run": "",
    "no_logs": "",
}


class Session:
    """The options that do not depend on where the answers come from."""

    def __init__(
        self, namespace: str | None = None, output: options.Format = "table", verbose: bool = False, quiet: bool = False
    ) -> None:
        if namespace and not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", namespace):
            raise UsageError(f"{namespace!r} cannot be a namespace. Use lower-case letters, digits and dashes.")
        self.asked_namespace, self.output, self.verbose, self.quiet = namespace or None, output, verbose, quiet
        self.flags: dict[str, str] = {}  # suggested commands repeat these, so that they reach the same cluster
        self.files: FileCluster | None = None

    @property
    def namespace(self) -> str:
        """The namespace for a name that is given without one."""
        return self.asked_namespace or "default"

    def printer(self, now: datetime) -> FindingsPrinter:
        # Rich is slow to import, and JSON and YAML output do not need it.
        from limbo.cli.printers.findings import FindingsPrinter
        from limbo.cli.printers.tree import Style

        return FindingsPrinter(Style(now, self.flags, self.verbose))

    def finish(self, page: FindingsPrinter) -> None:
        """Print the page. For a dump, end with the command that collects what it lacks."""
        if command := self.files and self.files.collect_command:
            page.line("To collect what is missing, run this on the cluster, and add --from missing.yaml:")
            page.command(command)
        page.show()

    def print(self, document: Json) -> None:
        print_document(document | ({"collect": self.files.collect_command or None} if self.files else {}), self.output)


class Connection(Session):
    """Validates the shared options and loads the credentials, without contacting the cluster."""

    def __init__(
        self,
        namespace: options.Namespace = None,
        kubeconfig: options.Kubeconfig = None,
        context: options.Context = None,
        stuck_after: options.StuckAfter = None,
        config: options.ConfigFile = None,
        output: options.Output = "table",
        verbose: options.Verbose = False,
        quiet: options.Quiet = False,
        paths: options.From = None,
    ) -> None:
        super().__init__(namespace, output, verbose, quiet)
        settings = read_settings(config, stuck_after)
        cluster = next((entry for entry in settings.clusters if entry.name == context), None)
        if cluster:
            kubeconfig, context = kubeconfig or cluster.kubeconfig, cluster.context
        elif not paths and (cluster := _from_sources(settings, kubeconfig, context)):
            kubeconfig, context = cluster.kubeconfig, cluster.context
        if paths:
            from limbo.sources.dumps import read_files  # slow to import

            self.files, kubeconfig, context = read_files(paths), None, None
            for note in self.files.notes:
                terminal.note(note)
        else:
            self.client = Client(Credentials.load(kubeconfig, context))
        cluster = cluster or _configured(settings, self.files.name if self.files else self.client.credentials.name)
        self.name, self.config = cluster.name, settings
        self.exclude = tuple(dict.fromkeys((*settings.exclude, *cluster.exclude)))
        self.stuck_after = stuck_after
        given = {"kubeconfig": kubeconfig, "context": context, "config": config, "from": REPEATED.join(paths or ())}
        self.flags = {flag: value for flag, value in given.items() if value}

    @property
    def namespace(self) -> str:
        return self.asked_namespace or ("default" if self.files else self.client.credentials.namespace)

    @cached_property
    def discovery(self) -> Discovery:
        self.client.credentials.headers()  # an exec plugin may prompt, so run it before the spinner starts
        with terminal.progress(f"Connecting to {self.name}", self.quiet, logged=False):
            return discover(self.client)

    def read(self, *namespaces: str | None, read: ListKind = records_only) -> LiveCluster:
        """List every kind. Where RBAC forbids that, list `namespaces` instead, or else the default namespace."""
        discovery = self.discovery
        with terminal.progress(f"Reading {self.name}", self.quiet) as update:
            return LiveCluster.read(
                self.client,
                name=self.name,
                discovery=discovery,
                namespaces=list(dict.fromkeys(filter(None, namespaces))) or [self.namespace],
                exclude=self.exclude,
                progress=lambda done, total: update(f"Reading {self.name}: {done} of {total} kinds"),
                read=read,
            )

    def open(
        self, *namespaces: str | None, dry_run: bool = False, logs: bool = True, read: ListKind = records_only
    ) -> MemoryCluster:
        """Return the files of --from, or else `read` the cluster."""
        if not self.files:
            return self.read(*namespaces, read=read).allow(dry_run, logs)
        if dry_run:
            raise UsageError("--server-dry-run needs a cluster, so it cannot be used with --from.")
        return self.files if logs else self.files.without_logs()


class ServerConnection(Session):
    """Sends a command's questions to a Limbo server."""

    def __init__(self, url: str, cluster: str | None, **shared: Any) -> None:
        super().__init__(**shared)
        url = logins.normalized(url)
        self.server, self.cluster = open_server(url, logins.token_for(url)), cluster or ""
        self.flags = {"server": url} | ({"context": cluster} if cluster else {})

    def for_cluster(self, name: str) -> ServerConnection:
        other = copy.copy(self)
        other.cluster, other.flags = name, self.flags | {"context": name}
        return other

    def get(self, path: str, result: type[T], **query: object) -> T:
        return self.server.get(f"/cli/{path}", result, cluster=self.cluster, namespace=self.asked_namespace, **query)

    def post(self, path: str, result: type[T], **body: object) -> T:
        place = {"cluster": self.cluster, "namespace": self.asked_namespace or ""}
        return self.server.post(f"/cli/{path}", result, place | body)


def open_server(url: str, token: str) -> Server:
    server = Server(url, token)
    if server.is_unencrypted:
        terminal.note(f"warning: {url} does not use HTTPS, so the token is sent unencrypted.")
    return server


def cluster_command(command: Callable[..., terminal.Exit]) -> Callable[..., None]:
    """Decorate a command that takes a Connection as its first argument and returns its exit code.

    On the command line, Connection's options replace that argument. Any failure exits with code 2.
    """
    return _command(command)


def cluster_or_server_command(command: Callable[..., terminal.Exit]) -> Callable[..., None]:
    """Decorate a command as `cluster_command` does. With --server, it gets a ServerConnection instead."""
    return _command(command, takes_server=True)


def reading_command(*, server: bool) -> Callable[[Callable[..., terminal.Exit]], Callable[..., None]]:
    """Decorate a command that reads the cluster only once, and so also takes --from. `server` adds --server."""
    return partial(_command, takes_server=server, takes_files=True)


def _command(
    command: Callable[..., terminal.Exit], takes_server: bool = False, takes_files: bool = False
) -> Callable[..., None]:
    parameters = inspect.signature(Connection, eval_str=True).parameters
    shared = {name: parameter for name, parameter in parameters.items() if takes_files or name != "paths"}
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    more = [inspect.Parameter("server", kind, default=None, annotation=options.Server)] * takes_server
    _, *own = inspect.signature(command, eval_str=True).parameters.values()

    @wraps(command)
    def run(server: str | None = None, **arguments: Any) -> None:
        with terminal.failures_reported():
            given = {name: arguments.pop(name) for name in shared}
            # A flag wins over the environment.
            local = not server or (
                (given["kubeconfig"] or given.get("paths")) and server == os.environ.get("LIMBO_SERVER")
            )
            connection: Session
            remote = None if local else _server_connection(str(server), given | arguments)
            if arguments.get("all_contexts"):
                from limbo.cli.fleet import Fleet  # it imports this module

                connection = Fleet(given, remote)
            else:
                connection = remote or Connection(**given)
            raise typer.Exit(command(connection, **arguments))

    run.__signature__ = inspect.Signature([*own, *shared.values(), *more])  # type: ignore[attr-defined]
    return run


def _server_connection(url: str, given: dict[str, Any]) -> ServerConnection:
    for name, variable in _LOCAL_ONLY.items():
        if given.get(name) and given[name] != os.environ.get(variable):
            flag = {"dry_run": "server-dry-run", "paths": "from"}.get(name, name.replace("_", "-"))
            raise UsageError(
                f"--{flag} does not apply to a Limbo server, which has its own settings. "
                "Leave it out, or leave out --server and LIMBO_SERVER."
            )
    shared = {name: given[name] for name in inspect.signature(Session).parameters}
    return ServerConnection(url, given["context"], **shared)


def read_settings(config: str | None, stuck_after: str | None) -> Config:
    settings = load_config(config, alerts=False)
    return replace(settings, stuck_after=parse_duration_flag("--stuck-after", stuck_after)) if stuck_after else settings


def _from_sources(config: Config, kubeconfig: str | None, context: str | None) -> ClusterConfig | None:
    """Return the cluster of a source or a folder that the flags name, by its name or by its file and context."""
    in_folder = kubeconfig_folder.is_folder(kubeconfig)
    if not (config.cluster_sources or in_folder):
        return None
    found = ClusterFinder(kubeconfig).find(config, strict=False)
    clusters = {name: cluster for name, cluster in found.clusters.items() if name not in found.named}
    if kubeconfig and not in_folder:
        clusters = {name: cluster for name, cluster in clusters.items() if same_file(cluster.kubeconfig, kubeconfig)}
        context = context or Credentials.load(kubeconfig, None).name
        return clusters.get(context) or next((each for each in clusters.values() if each.context == context), None)
    if in_folder and context not in clusters:
        raise UsageError(f"{kubeconfig} is a folder. Pass --context with one of: {', '.join(clusters) or 'none'}.")
    return clusters.get(context or "")


def _configured(config: Config, context: str) -> ClusterConfig:
    """Return the config file's entry for a context, so that thresholds, exclusions and ids match the server's."""
    same = (entry for entry in config.clusters if (entry.context or entry.name) == context)
    return next(same, ClusterConfig(name=context))
