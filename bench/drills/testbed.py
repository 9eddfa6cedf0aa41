"""The servers that consecutive drills share: a control plane, PostgreSQL, Redis and Limbo's scaled-out processes."""

from __future__ import annotations

import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import psycopg

from bench.audit_log import ACCOUNT, LIMBO_USER, AuditLog
from bench.drills.disk import small_disk
from bench.drills.listeners import Gate, Receiver
from dashboard.sandbox import builders
from dashboard.sandbox.controlplane import ControlPlane
from dashboard.sandbox.kube import Json, Ref
from dashboard.sandbox.operators import RBAC
from dashboard.sandbox.stage import Stage
from tests.support.job import QUICK_ALERTS
from tests.support.server import Fleet
from tests.support.services import Postgres, Redis

NAMESPACE = "drill"
VERBS = ["get", "list", "watch", "create", "patch"]
# Lower than the defaults, so that the `rates` drill reaches them in seconds.
MAX_SOCKETS, RATE_USER = 20, 360
USERS = {"admin": "admin", "asker": "operator", "approver": "operator", "flooder": "viewer"}

# Polling would miss a finding that was resolved for a moment and then opened again.
_RECORD_ENDINGS = """
CREATE TABLE drill_endings (name text, at timestamptz DEFAULT clock_timestamp());
CREATE FUNCTION drill_note() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN INSERT INTO drill_endings VALUES (NEW.name); RETURN NULL; END';
CREATE TRIGGER drill AFTER INSERT OR UPDATE ON findings_finding
    FOR EACH ROW WHEN (NEW.state = 'resolved') EXECUTE FUNCTION drill_note();
CREATE TRIGGER drill AFTER INSERT ON watcher_tombstone FOR EACH ROW EXECUTE FUNCTION drill_note();
"""


class DrillTestbed(ExitStack):
    def __init__(self, on_small_disk: bool = False) -> None:
        super().__init__()
        self.on_small_disk = on_small_disk

    def __enter__(self) -> DrillTestbed:
        try:
            self._start()
        except BaseException:
            self.close()
            raise
        return self

    def _start(self) -> None:
        folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="limbo-drill-")))
        patches = {"users": ["admin", LIMBO_USER], "verbs": ["patch"]}
        self.audit_log = AuditLog(folder, patches, {"users": ["system:apiserver"], "verbs": ["delete"]})
        self.plane = self.enter_context(ControlPlane(api_flags=self.audit_log.flags))
        self.postgres, self.redis = self.enter_context(Postgres()), self.enter_context(Redis())
        self.receiver, self.gate = self.enter_context(Receiver()), self.enter_context(Gate(self.plane))
        self.kube, self.stage = self.plane.admin, Stage(self.plane.admin)
        self.token_file = folder / "token"
        self.provision()
        kubeconfig = self.plane.write_kubeconfig(folder / "kubeconfig", {"tokenFile": str(self.token_file)})
        env = {"LIMBO_REMEDIATION": "true", "LIMBO_ALERT_WEBHOOK": self.receiver.url}
        env |= {"LIMBO_MAX_SOCKETS": str(MAX_SOCKETS), "LIMBO_RATE_USER": str(RATE_USER)}
        database = self._database_on_small_disk() if self.on_small_disk else self.postgres.database()
        self.fleet = Fleet(kubeconfig, database, self.redis.url, watchers=2, config=QUICK_ALERTS, env=env, wait=False)
        self.callback(self._remove_fleet)
        self.fleet.start()
        self.sql(_RECORD_ENDINGS)
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(self.fleet.token, USERS.values(), USERS))
        self.fleet.synced()

    def _database_on_small_disk(self) -> str:
        """Only the tables go there. PostgreSQL stops if its WAL has no space, and another drill covers that."""
        self.disk = self.enter_context(small_disk(self.postgres.process.user))
        with psycopg.connect(self.postgres.url, autocommit=True) as connection:
            connection.execute(f"CREATE TABLESPACE small LOCATION '{self.disk.path}'")
            # After a vacuum of its catalog, PostgreSQL must rewrite a cache file before it accepts a connection. On a
            # full disk it is then unreachable, at a random time. The `postgresql` drill covers an unreachable database.
            connection.execute("ALTER SYSTEM SET autovacuum = off")
            connection.execute("SELECT pg_reload_conf()")
        return str(self.postgres.database(options="TABLESPACE small"))

    def provision(self) -> None:
        """Create the drills' namespace and Limbo's ServiceAccount in a new cluster."""
        builders.namespace(self.stage, NAMESPACE)
        # No wildcard group: each drill grants permissions on its own kind, and one drill revokes them.
        groups = ["", *(group["name"] for group in self.kube.call("GET", "/apis")["groups"])]
        self.grant("served", [{"apiGroups": groups, "resources": ["*"], "verbs": VERBS}])
        self.use_token(builders.account(self.stage, ACCOUNT, []))

    def _remove_fleet(self) -> None:
        self.fleet.kill()
        self.fleet.processes.clear()  # otherwise their logs are printed
        self.fleet.__exit__()

    def grant(self, name: str, rules: list[Json]) -> Ref:
        """Grant rules to all ServiceAccounts. A binding for Limbo alone would make it look like the controller."""
        self.kube.create(role := Ref(f"{RBAC}/v1", "ClusterRole", name), rules=rules)
        self.kube.create(
            Ref(f"{RBAC}/v1", "ClusterRoleBinding", name),
            roleRef={"apiGroup": RBAC, "kind": role.kind, "name": name},
            subjects=[{"kind": "Group", "name": "system:serviceaccounts"}],
        )
        return role

    def use_token(self, token: str) -> None:
        """Replace the token file atomically, as the kubelet does."""
        draft = self.token_file.with_suffix(".new")
        draft.write_text(token)
        draft.replace(self.token_file)

    def sql(self, statement: str) -> list[tuple[Any, ...]]:
        with psycopg.connect(self.fleet.env["DATABASE_URL"], autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def cluster(self) -> Json:
        """Return the cluster's status from Limbo's API."""
        return dict(self.fleet.items("/clusters")[0])

    def keep_logs(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        for name, process in (self.fleet.processes | self.plane.parts | {"postgres": self.postgres.process}).items():
            (folder / f"{name}.log").write_text(process.output())
