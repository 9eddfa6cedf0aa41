"""Knows whether the database accepts writes. Each process finds out for itself, because none can tell the others."""

from __future__ import annotations

import logging
import secrets
import time
from datetime import timedelta
from enum import Enum

from django.db import Error, connection, transaction
from django.utils import timezone

from watcher.models import Cluster

log = logging.getLogger(__name__)

# The watcher stores each cluster's heartbeat every 4 s, behind that cluster's changes.
HEARTBEAT_LATE = timedelta(seconds=10)
_TRIAL_BYTES = 64 * 1024
# A full disk often has a few pages free for a moment, as after a vacuum. That must not end the fault and its alert.
_RECOVERY_BYTES = 1024 * 1024
_TRIAL_REST = 15.0  # seconds after a trial that succeeded; a cluster can be unreachable for days


class Fault(Enum):
    """Why writes fail. The texts quote no error, because an error can name a host, a user or a path."""

    FULL = "its disk is full", "Free some space or enlarge the volume, and consider a lower `retention.history_size`."
    READ_ONLY = "it is read-only", "Check its volume and permissions, and that it is not a standby or out of storage."
    LOCKED = "another program keeps it locked", "End that program's transaction."
    DISK = "its disk reports an I/O error", "Check the disk, its free space and any quota."
    OTHER = "it is unreachable or failing", "Check the database. Limbo's log has the error."

    def __init__(self, reason: str, advice: str) -> None:
        self.reason, self.advice = reason, advice


_INSUFFICIENT_PRIVILEGE = "42501"
# SQLite's primary result codes, and PostgreSQL's SQLSTATEs.
_FAULTS = {
    "SQLITE_FULL": Fault.FULL,
    "SQLITE_READONLY": Fault.READ_ONLY,
    "SQLITE_BUSY": Fault.LOCKED,
    "SQLITE_IOERR": Fault.DISK,
    "53100": Fault.FULL,
    "25006": Fault.READ_ONLY,
    _INSUFFICIENT_PRIVILEGE: Fault.READ_ONLY,
    "58030": Fault.DISK,
}

fault: Fault | None = None  # the result of the last `check`
_next_trial = 0.0


def fault_of(error: BaseException) -> Fault:
    return _FAULTS.get(_code(error), Fault.OTHER)


def check() -> None:
    """Update `fault`. While there is none and the watcher's writes arrive, this only reads."""
    global fault, _next_trial
    try:
        if connection.connection is not None and not connection.is_usable():
            connection.close()  # one lost connection does not mean that the database is down
        if fault or (not _heartbeats_arrive() and time.monotonic() >= _next_trial):
            _try_writing(_RECOVERY_BYTES if fault else _TRIAL_BYTES)
            _next_trial = time.monotonic() + _TRIAL_REST
    except Error as error:
        before, fault = fault, fault_of(error)
        if fault is not before:
            said = str(error).strip().partition("\n")[0]
            log.error("Cannot write to the database, because %s (%s). %s", fault.reason, said, fault.advice)
        # On a full disk SQLite can still read, but only while some connection keeps its shared-memory file.
        if fault is not Fault.FULL:
            connection.close()
    else:
        if fault:
            log.info("The database accepts writes again.")
        fault = None


def size() -> int:
    """Return the bytes that the database uses. For SQLite, that leaves out the free pages in its file."""
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            cursor.execute("SELECT pg_database_size(current_database())")
        else:
            pragmas = "pragma_page_count, pragma_freelist_count, pragma_page_size"
            cursor.execute(f"SELECT (page_count - freelist_count) * page_size FROM {pragmas}")
        return int(cursor.fetchone()[0])


def _heartbeats_arrive() -> bool:
    heard = Cluster.objects.filter(active=True, error="").values_list("heard", flat=True)
    return bool(heard) and all(at and timezone.now() - at < HEARTBEAT_LATE for at in heard)


def _try_writing(length: int) -> None:
    """Create a table of `length` bytes. That needs new space, while an update can still succeed on a full disk."""
    with connection.cursor() as cursor:
        if connection.vendor == "sqlite":  # which writes nothing until the commit
            cursor.execute("DROP TABLE IF EXISTS limbo_write_check")
            cursor.execute(f"CREATE TABLE IF NOT EXISTS limbo_write_check AS SELECT zeroblob({length})")
            cursor.execute("DROP TABLE IF EXISTS limbo_write_check")
            return
        try:
            with transaction.atomic():
                rows = f"SELECT generate_series(1, {length // 36}) AS n"  # each takes 36 bytes
                cursor.execute(f"CREATE UNLOGGED TABLE limbo_write_check_{secrets.token_hex(4)} AS {rows}")
                transaction.set_rollback(True)
        except Error as error:
            if _code(error) != _INSUFFICIENT_PRIVILEGE:
                raise
            # The role may only change rows, because another one runs the migrations.
            cursor.execute(f"UPDATE {Cluster._meta.db_table} SET error = error WHERE false")


def _code(error: BaseException) -> str:
    code = getattr(error.__cause__, "sqlite_errorname", None) or getattr(error.__cause__, "sqlstate", None) or ""
    return "_".join(code.split("_")[:2])
