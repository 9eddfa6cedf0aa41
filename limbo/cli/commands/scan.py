"""`limbo scan`."""

from __future__ import annotations

import gc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Annotated

import typer

from limbo import kinds
from limbo.cli import terminal
from limbo.cli.connection import Connection, ServerConnection, Session, reading_command
from limbo.cli.fleet import Fleet
from limbo.cli.options.cluster import DryRun, NoLogs
from limbo.cli.options.object_names import no_such_namespace
from limbo.cli.printers.structured import document, exit_code
from limbo.cli.terminal import Exit
from limbo.diagnosis.core.model import State
from limbo.diagnosis.core.text import counted
from limbo.records import BlindSpotCode, Json
from limbo.sources.memory import MemoryCluster
from limbo.sources.prefetch import Prefetcher

if TYPE_CHECKING:
    from limbo.diagnosis.core.context import Context
    from limbo.preflight.risks import DeletionRisk
    from limbo.remote.results import Scan


@reading_command(server=True)
def scan(
    connection: Connection | ServerConnection | Fleet,
    all_contexts: Annotated[
        bool, typer.Option("--all-contexts", help="Scan every context, or those that the pattern in --context matches.")
    ] = False,
    everywhere: Annotated[bool, typer.Option("--all-namespaces", "-A", help="The default. Overrides -n.")] = False,
    risks: Annotated[bool, typer.Option("--risks", help="Also find objects whose deletion would hang.")] = False,
    dry_run: DryRun = False,
    no_logs: NoLogs = False,
) -> Exit:
    """Find every object that is stuck in Terminating or left over from a deletion, and explain why.

    Exit codes: 0 clean, 1 stuck, left over or at risk, 2 error, 3 nothing found but some kinds could not be read.
    """
    gc.set_threshold(100_000)  # nearly all that a scan allocates stays in use, so frequent collections free nothing
    if everywhere:
        connection.asked_namespace = None
    scan_one = partial(_result, risks=risks, dry_run=dry_run, no_logs=no_logs)
    if isinstance(connection, Fleet):
        from limbo.cli import scan_all

        return scan_all.report(connection, scan_one, _show, _document, _exit_code)
    result = scan_one(connection)
    if connection.output == "table":
        _show(connection, result)
    else:
        connection.print(_document(result))
    return _exit_code(result)


def _result(connection: Connection | ServerConnection, risks: bool, dry_run: bool, no_logs: bool) -> Scan:
    if isinstance(connection, ServerConnection):
        from limbo.remote.results import Scan  # a late import keeps --help and completion fast

        result = connection.get("scan", Scan, risks=risks)
    else:
        result = _scan(connection, risks, dry_run, no_logs)
    result.findings.sort(key=lambda finding: (finding.since, str(finding.object), finding.object.uid))
    return result


def _document(result: Scan) -> Json:
    content = document(result.cluster, result.findings, result.blind_spots, lazy=True)
    if result.risks is not None:
        content["risks"] = [risk.json(result.cluster) for risk in result.risks]
        content["risks_unchecked"] = result.risks_unchecked
    return content


def _exit_code(result: Scan) -> Exit:
    return Exit.FOUND if result.risks else exit_code(result.findings, result.blind_spots)


def _load_engine() -> None:
    """Import the engine, its plugins and its catalog."""
    from limbo.diagnosis.core import catalog, plugins

    for package in ("limbo.remote.results", "limbo.diagnosis.engine"):
        import_module(package)
    for package in ("integrations", "rules", "remedies"):
        plugins.load_modules(f"limbo.diagnosis.{package}")
    catalog.built_in()


def _scan(connection: Connection, risks: bool, dry_run: bool, no_logs: bool) -> Scan:
    namespace = connection.asked_namespace
    with ThreadPoolExecutor(1) as pool:
        pool.submit(_load_engine)  # while the API server works on the lists
        cluster = connection.open(dry_run=dry_run, logs=not no_logs, read=Prefetcher(namespace))
    from limbo.diagnosis.engine import Engine
    from limbo.remote.results import Scan

    _check_namespace(cluster, namespace)
    with terminal.progress("Diagnosing", connection.quiet, logged=False):
        engine = Engine(cluster, connection.config)
        found = engine.diagnose_all(namespace)
        with engine.context.tracing() as read:
            found_risks = _risks(engine.context, namespace) if risks else None
    return Scan(
        cluster=cluster.name,
        now=cluster.now,
        findings=found,
        blind_spots=list(cluster.blind_spots()),
        objects=len(cluster.records(namespace=namespace)),
        risks=found_risks,
        risks_unchecked=sorted(map(str, read.unchecked)),
    )


def _risks(context: Context, namespace: str | None) -> list[DeletionRisk]:
    from limbo.preflight.risks import deletion_risks

    finalized = [record for record in context.cluster.records() if record.finalizers]
    return deletion_risks(context, finalized, lambda ref: namespace in (None, ref.scope))


def _check_namespace(cluster: MemoryCluster, namespace: str | None) -> None:
    """Raise UsageError for an unknown namespace, so that a typo does not look like a clean scan.

    A force-deleted namespace is accepted while objects remain in it.
    """
    if namespace and cluster.can_list(kinds.NAMESPACE):
        known = [record.name for record in cluster.records(kinds.NAMESPACE)]
        if namespace not in known and not cluster.records(namespace=namespace):
            raise no_such_namespace(namespace, known)


def _show(session: Session, result: Scan) -> None:
    page, scope, found, found_risks = (
        session.printer(result.now),
        session.asked_namespace,
        result.findings,
        result.risks,
    )
    incidents = page.incidents(found)
    page.in_progress(found)
    if found_risks is not None:
        from limbo.cli.printers.preflight import add_risks

        add_risks(page, found_risks, result.risks_unchecked)
    page.blind_spots(result.blind_spots)
    states = Counter(finding.state for finding in found)
    blind = [spot for spot in result.blind_spots if not spot.excluded]
    place = f"namespace {scope} of {result.cluster}" if scope else result.cluster
    if incidents:
        labels = ((State.STUCK, "stuck in Terminating"), (State.LEFTOVER, "left over"))
        tally = " and ".join(f"{states[state]:,} {label}" for state, label in labels if states[state])
        page.line(f"{counted(len(incidents), 'incident')} in {place}: {tally}.", "bold")
    elif blind:
        unread = counted(len(blind), "kind")
        page.line(f"Found nothing stuck or left over in {place}, but {unread} could not be read.", "bold yellow")
    else:
        read = counted(result.objects, "object")
        page.line(f"Nothing is stuck in Terminating or left over among the {read} in {place}.", "bold green")
    if found_risks is not None:
        page.line(f"{counted(len(found_risks), 'risk')} found.", "bold yellow" if found_risks else "")
    forbidden = {(spot.group, spot.kind) for spot in blind if spot.code is BlindSpotCode.FORBIDDEN}
    if not scope and kinds.POD in forbidden:
        page.line("If your RBAC permissions cover only one namespace, name it with -n.")
    session.finish(page)
