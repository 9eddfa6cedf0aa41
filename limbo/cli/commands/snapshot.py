"""`limbo snapshot`."""

from __future__ import annotations

import gc
import gzip
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from limbo.cli import terminal
from limbo.cli.connection import Connection, cluster_command
from limbo.cli.options.cluster import NoLogs
from limbo.cli.printers.structured import document, exit_code
from limbo.cli.terminal import Exit
from limbo.config.errors import UsageError
from limbo.diagnosis.core.text import counted

MEMBER_SIZE = 4 * 2**20
NOT_PROMISED = (
    "Kinds, API groups, finalizers and common words are not replaced, nor is a name that appears only in a sentence. "
    "Read the file before you publish it."
)


@cluster_command
def snapshot(
    connection: Connection,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The file to write, such as cluster.json.gz.")],
    redact: Annotated[bool, typer.Option("--redact", help="Replace names, hosts and addresses.")] = False,
    no_logs: NoLogs = False,
) -> Exit:
    """Save what a diagnosis needs in one file, for `scan`, `explain` and `preflight` to read with --from.

    Exit codes: 0 saved, 2 error, 3 saved but some kinds could not be read.
    """
    from limbo.snapshot.capture import capture, cause_counts, redacted  # a late import keeps --help fast
    from limbo.snapshot.listing import list_kind

    if (file.exists() and not file.is_file()) or not os.access(file.absolute().parent, os.W_OK):
        raise UsageError(f"Cannot write {file}. Name a file in a folder that exists and that you may write to.")
    gc.disable()  # the objects are millions of dicts, which the collector would scan many times and never free
    cluster = connection.open(logs=not no_logs, read=list_kind)
    with terminal.progress("Reading the full objects", connection.quiet, logged=False):
        taken = capture(cluster, connection.config, [connection.namespace])
        saved = redacted(taken) if redact else taken
    _write(file, _compressed(msgspec.json.encode(saved)))
    objects = len(cluster.records())
    if redact:
        terminal.note(NOT_PROMISED)
        if cause_counts(saved, connection.config) != cause_counts(taken, connection.config):
            terminal.note("Warning: without the names, some causes are different. Send the output of `limbo scan` too.")
    if connection.output == "table":
        page = connection.printer(cluster.now)
        page.blind_spots(cluster.blind_spots())
        page.line(f"Saved {counted(objects, 'object')} of {cluster.name} in {file}.", "bold green")
        page.show()
    else:
        spots = document(cluster.name, (), cluster.blind_spots())["blind_spots"]
        connection.print({"file": str(file), "objects": objects, "redacted": redact, "blind_spots": spots})
    return exit_code((), cluster.blind_spots())


def _compressed(content: bytes) -> bytes:
    """Compress in parallel. A gzip file can have several members, which every reader joins."""
    view = memoryview(content)
    pieces = (view[start : start + MEMBER_SIZE] for start in range(0, len(view), MEMBER_SIZE))
    with ThreadPoolExecutor() as pool:
        return b"".join(pool.map(lambda piece: gzip.compress(piece, compresslevel=3, mtime=0), pieces))


def _write(file: Path, content: bytes) -> None:
    """Replace the file in one step, so that a failure leaves an older snapshot whole. Only its owner can read it."""
    try:
        with tempfile.NamedTemporaryFile(dir=file.absolute().parent, delete=False) as partial:
            partial.write(content)
        Path(partial.name).replace(file)
    except OSError as error:
        raise UsageError(f"Cannot write {file}: {error.strerror}.") from None
