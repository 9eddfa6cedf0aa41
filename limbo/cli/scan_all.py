"""`limbo scan --all-contexts`, which scans several clusters at a time and prints one result."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import NamedTuple

from limbo.cli import terminal
from limbo.cli.connection import Connection, ServerConnection, Session
from limbo.cli.fleet import Fleet
from limbo.cli.options.object_names import NoSuchNamespace
from limbo.cli.terminal import Exit
from limbo.config.errors import UsageError
from limbo.diagnosis.core.serialize import blind_spot_json
from limbo.diagnosis.core.text import counted
from limbo.kube.errors import KubeError
from limbo.records import BlindSpot, Json
from limbo.remote.client import ServerError
from limbo.remote.results import Scan

PARALLEL = 4  # each scan holds its whole cluster in memory

Scanner = Callable[[Connection | ServerConnection], Scan]


class Outcome(NamedTuple):
    name: str
    flags: dict[str, str] = {}
    scan: Scan | None = None  # None if there is an error, or if the cluster lacks the namespace
    error: str = ""


def outcomes(fleet: Fleet, scan: Scanner) -> Iterator[Outcome]:
    """Yield each cluster's outcome, in order. A cluster that cannot be read does not stop the others."""
    signing_in = threading.Lock()

    def scan_one(name: str) -> Outcome:
        try:
            with ExitStack() as stack:
                connection = fleet.members[name]()
                if isinstance(connection, Connection):
                    stack.enter_context(closing(connection.client))
                    with signing_in:  # an exec plugin may prompt
                        connection.client.credentials.headers()
                if not fleet.quiet:
                    terminal.note(f"Reading {name}...")
                return Outcome(name, connection.flags, scan(connection))
        except (KubeError, UsageError) as error:
            absent = isinstance(error, NoSuchNamespace) or (isinstance(error, ServerError) and error.status == 404)
            return Outcome(name, error="" if absent and fleet.asked_namespace else str(error))

    pool = ThreadPoolExecutor(PARALLEL, "scan")
    try:
        yield from pool.map(scan_one, fleet.members)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def report(
    fleet: Fleet,
    scan: Scanner,
    show: Callable[[Session, Scan], None],
    document: Callable[[Scan], Json],
    exit_code: Callable[[Scan], Exit],
) -> Exit:
    """Scan every cluster and print the results. The functions do that for one cluster."""
    results = []
    for outcome in outcomes(fleet, scan):
        results.append(outcome)
        if fleet.output == "table":
            _show(fleet, outcome, show)
    codes = {each.name: exit_code(each.scan) for each in results if each.scan}
    failed = [each for each in results if each.error]
    if fleet.output == "table":
        _summarize(fleet, results, codes)
    else:
        fleet.print(_merged(fleet, results, document))
    if not codes and not failed:
        raise UsageError(f"No cluster has a namespace {fleet.asked_namespace!r}. Check its name.")
    if len(failed) == len(results):
        raise UsageError(f"No cluster could be read. {failed[0].name}: {failed[0].error}")
    if Exit.FOUND in codes.values():
        return Exit.FOUND
    return Exit.BLIND if failed or fleet.problems or Exit.BLIND in codes.values() else Exit.CLEAN


def _show(fleet: Fleet, outcome: Outcome, show: Callable[[Session, Scan], None]) -> None:
    terminal.write(f"== {terminal.escape(outcome.name)} ==\n")
    if outcome.scan:
        fleet.flags = outcome.flags
        show(fleet, outcome.scan)
    else:
        why = (
            f"Could not be read. {outcome.error}" if outcome.error else f"It has no namespace {fleet.asked_namespace}."
        )
        terminal.write(f"{terminal.escape(why)}\n")
    terminal.write("\n")


def _summarize(fleet: Fleet, results: list[Outcome], codes: dict[str, Exit]) -> None:
    groups = {
        "Stuck, left over or at risk": [name for name, code in codes.items() if code is Exit.FOUND],
        "Nothing found, but only partly read": [name for name, code in codes.items() if code is Exit.BLIND],
        "Could not be read": [each.name for each in results if each.error],
        "Nothing found": [name for name, code in codes.items() if code is Exit.CLEAN],
        "No such namespace": [each.name for each in results if not (each.scan or each.error)],
    }
    lines = [f"{counted(len(results), 'cluster')}:"]
    lines += [f"  {title}: {terminal.sample(names, 10, fleet.verbose)}" for title, names in groups.items() if names]
    lines += [f"Not scanned: {problem}" for problem in fleet.problems]
    terminal.write("".join(f"{terminal.escape(line)}\n" for line in lines))


def _merged(fleet: Fleet, results: list[Outcome], document: Callable[[Scan], Json]) -> Json:
    """Join the clusters' documents. As in the API, a cluster that cannot be read is a blind spot named `*`."""
    merged: Json = {"items": [], "blind_spots": [], "next": None}
    for each in results:
        for key, values in (document(each.scan) if each.scan else {}).items():
            if isinstance(values, list | Iterator):
                merged.setdefault(key, []).extend(values)
    if "risks_unchecked" in merged:
        merged["risks_unchecked"] = sorted(set(merged["risks_unchecked"]))
    unread = [*((each.name, each.error) for each in results if each.error), *(("", why) for why in fleet.problems)]
    merged["blind_spots"] += [blind_spot_json(name, BlindSpot("", "", "*", why)) for name, why in unread]
    return merged | {"clusters": [{"name": each.name, "error": each.error or None} for each in results]}
