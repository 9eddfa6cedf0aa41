"""The faults. Each is a generator with three steps: inject the fault, confirm and yield its effect, and recover.

A fault's function name is its name on the command line, and its docstring is its description in the results table.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator

import jwt
import requests

from bench.audit_log import ACCOUNT
from bench.drills import limits
from bench.drills.deletions import Deletions
from bench.drills.testbed import DrillTestbed
from dashboard.sandbox import builders
from dashboard.sandbox.controlplane import API_SERVER
from dashboard.sandbox.kube import Ref, until

Steps = Iterator[str | None]
Fault = Callable[[DrillTestbed, Deletions], Steps]

OUTAGE = 5  # seconds, for a fault that has no visible effect to wait for
TOKEN_LEEWAY = 60  # seconds for which the API server still accepts an expired token
CRD_FINALIZER = "customresourcecleanup.apiextensions.k8s.io"


def watcher(testbed: DrillTestbed, _: Deletions) -> Steps:
    """kill -9 the watcher"""

    def holder() -> str | None:
        ((lease,),) = testbed.sql("SELECT holder FROM watcher_cluster")
        return next((name for name, child in testbed.fleet.processes.items() if f":{child.pid}:" in lease), None)

    victim = until("watcher with the lease", holder)
    testbed.fleet.processes[victim].kill()
    yield None
    until("takeover", lambda: holder() not in (None, victim))
    yield "the other watcher took over"
    testbed.fleet.start(victim)


def worker(testbed: DrillTestbed, _: Deletions) -> Steps:
    """kill -9 the worker"""
    testbed.fleet.processes["worker-1"].kill()
    yield None
    time.sleep(OUTAGE)
    yield f"no worker for {OUTAGE} s"
    testbed.fleet.start("worker-1")


def redis(testbed: DrillTestbed, _: Deletions) -> Steps:
    """kill -9 Redis, losing its data"""
    testbed.redis.kill()
    yield None
    time.sleep(OUTAGE)
    until(
        "degraded web", lambda: requests.get(f"{testbed.fleet.url}/readyz", timeout=30).json()["status"] == "degraded"
    )
    yield "web degraded"
    testbed.redis.start()


def postgresql(testbed: DrillTestbed, _: Deletions) -> Steps:
    """kill -9 PostgreSQL"""
    testbed.postgres.kill()
    until("503", lambda: testbed.fleet.request("GET", "/clusters").status_code == 503)
    yield None
    time.sleep(OUTAGE)
    yield "API 503"
    testbed.postgres.start()


def disk(testbed: DrillTestbed, _: Deletions) -> Steps:
    """fill the database's disk"""

    def alerts() -> list[str]:
        return [alert.status for alert in testbed.receiver.accepted if "write to its database" in alert.summary]

    fleet = testbed.fleet
    testbed.disk.fill()
    yield None
    until("alert about the database", alerts, 180)
    ready = requests.get(f"{fleet.url}/readyz", timeout=30).json()
    assert (ready["status"], ready["checks"]["database"]) == ("degraded", "unwritable"), ready
    scrape = requests.get(f"{fleet.url}/metrics", headers={"Authorization": f"Bearer {fleet.token()}"}, timeout=30)
    assert "limbo_database_writable 0" in scrape.text, scrape.text[:200]
    assert testbed.cluster()["state"] == "stale"
    yield "web degraded, one alert"
    testbed.disk.free()
    until("end of the alert", lambda: "resolved" in alerts())
    assert alerts() == ["firing", "resolved"], alerts()


def apiserver(testbed: DrillTestbed, _: Deletions) -> Steps:
    """kill -9 the API server"""
    testbed.plane.stop(API_SERVER)
    yield None
    yield _wait_until_stale(testbed)
    testbed.plane.start(API_SERVER)


def freeze(testbed: DrillTestbed, _: Deletions) -> Steps:
    """freeze the API server"""
    testbed.plane.parts[API_SERVER].freeze()
    yield None
    yield _wait_until_stale(testbed)
    testbed.plane.parts[API_SERVER].thaw()


def token(testbed: DrillTestbed, _: Deletions) -> Steps:
    """expire the token"""
    # The API server issues no token shorter than ten minutes, so this one is signed with the sandbox's key.
    claims = jwt.decode(testbed.token_file.read_text(), options={"verify_signature": False})
    ends = int(time.time()) - TOKEN_LEEWAY + 5
    times = {"iat": ends - 600, "nbf": ends - 600, "exp": ends}
    expiring = jwt.encode(claims | times, (testbed.plane.dir / "sa.key").read_text(), "ES256")
    holder = testbed.kube.acting_as("drill", expiring)
    holder.call("GET", "/apis")
    testbed.use_token(expiring)
    until("expiry", lambda: builders.refused(lambda: holder.call("GET", "/apis")))
    yield None
    yield _wait_until_stale(testbed)
    testbed.use_token(testbed.kube.token_for(Ref("v1", "ServiceAccount", ACCOUNT, "default")))


def rights(testbed: DrillTestbed, deletions: Deletions) -> Steps:
    """revoke the RBAC permissions for one kind"""
    testbed.kube.merge(deletions.role, {"rules": []})
    as_limbo = testbed.kube.acting_as("drill", testbed.token_file.read_text())
    until("refusal", lambda: builders.refused(lambda: as_limbo.items(deletions.kind)))
    yield None
    # An open watch continues for up to ten minutes without permissions. Changing the CRD closes it.
    testbed.kube.merge(builders.crd_of(deletions.kind), {"spec": {"names": {"categories": ["drilled"]}}})
    yield _wait_for_blind_spot(testbed, deletions)
    testbed.kube.merge(deletions.role, {"rules": deletions.rules})


def crd(testbed: DrillTestbed, deletions: Deletions) -> Steps:
    """force-delete a CRD"""
    definition = builders.crd_of(deletions.kind)
    testbed.kube.delete(definition)
    builders.deleting(testbed.stage, deletions.late.refs[0])
    until("forced deletion", lambda: testbed.kube.strip(definition, CRD_FINALIZER))
    yield None
    yield _wait_for_blind_spot(testbed, deletions)
    builders.crd(testbed.stage, deletions.kind.api_version, deletions.kind.kind)  # its objects never left etcd


def sizes(testbed: DrillTestbed, _: Deletions) -> Steps:
    """send requests that are too large"""
    yield None
    yield limits.exceed_sizes(testbed.fleet)


def rates(testbed: DrillTestbed, _: Deletions) -> Steps:
    """send too many requests"""
    yield None
    yield limits.exceed_rates(testbed.fleet)


def _wait_until_stale(testbed: DrillTestbed) -> str:
    until("stale cluster", lambda: testbed.cluster()["state"] == "stale")
    return "cluster stale"


def _wait_for_blind_spot(testbed: DrillTestbed, deletions: Deletions) -> str:
    name = builders.crd_of(deletions.kind).name
    until("blind spot", lambda: name in [spot["resource"] for spot in testbed.cluster()["blind_spots"]])
    return "blind spot"


# The slowest faults come first, so that parallel lanes finish at about the same time.
FAULTS: dict[str, Fault] = {
    fault.__name__: fault
    for fault in (disk, worker, postgresql, apiserver, freeze, rights, token, watcher, redis, crd, rates, sizes)
}
