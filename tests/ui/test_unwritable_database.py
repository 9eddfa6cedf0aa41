import asyncio
import contextlib
import json

import pytest
from django.db import connection
from django.test import Client

from dashboard.common import database_health
from dashboard.common.database_health import Fault
from dashboard.server.http.health import Health
from tests.ui import rows

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture(autouse=True)
def healthy_afterwards(monkeypatch):
    monkeypatch.setattr(database_health, "fault", None)
    monkeypatch.setattr(database_health, "_next_trial", 0)


@contextlib.contextmanager
def refusing_writes(statement=None):
    """Run the statement before every query, because Limbo reconnects after an error."""
    postgres = connection.vendor == "postgresql"
    statement = statement or ("SET default_transaction_read_only = on" if postgres else "PRAGMA query_only = on")

    def refuse(execute, *query):
        connection.connection.execute(statement)
        return execute(*query)

    connection.ensure_connection()
    connection.connection.execute(statement)
    try:
        with connection.execute_wrapper(refuse):
            yield
    finally:
        connection.close()


def readiness(**needs):
    sent = []

    async def send(message):
        sent.append(message)

    asyncio.run(Health(needs_redis=False, **needs)({"type": "http", "path": "/readyz"}, None, send))
    return sent[0]["status"], json.loads(sent[1]["body"])


def test_pages_the_api_and_metrics_say_that_the_database_is_read_only(admin, shopper):
    rows.cluster(heard=rows.ago(minutes=5))
    with refusing_writes():
        database_health.check()

        for path in ("/", "/status", "/alerts"):
            assert "cannot write to its database, because it is read-only" in admin.page(path)
            assert "Limbo cannot write to its database.</b>" in shopper.page(path)
        assert "No watcher" not in admin.page("/")
        assert "cannot write to its database" in json.dumps(shopper.get("/findings")["blind_spots"])
        scrape = Client().get("/metrics", headers={"Authorization": f"Bearer {admin.token}"})
        assert "limbo_database_writable 0.0" in scrape.text
    database_health.check()

    assert "cannot write" not in admin.page("/")
    assert not [table for table in connection.introspection.table_names() if "write_check" in table]


def test_before_the_check_notices_a_token_can_read_and_a_change_is_refused_with_the_reason(admin, prod):
    with refusing_writes():
        assert admin.call("/findings").status_code == 200
        refused = admin.client.post("/logout")

    assert (refused.status_code, "cannot write to its database" in refused.text) == (503, True)


def test_only_the_web_server_stays_ready(monkeypatch):
    monkeypatch.setattr(database_health, "fault", Fault.FULL)
    monkeypatch.setattr("dashboard.server.http.health.PROBE_TIMEOUT", 60)

    assert readiness(needs_writes=False) == (200, {"status": "degraded", "checks": {"database": "unwritable"}})
    assert readiness()[0] == 503


@pytest.mark.skipif(connection.vendor != "sqlite", reason="only SQLite can limit its own size")
def test_a_full_database_is_noticed_although_updates_still_work(monkeypatch):
    monkeypatch.setattr(database_health, "_TRIAL_BYTES", 100 * 2**20)  # more than other tests have left free
    cluster = rows.cluster(heard=rows.ago(minutes=5))
    with refusing_writes("PRAGMA max_page_count = 1"):
        cluster.save()
        database_health.check()

    assert database_health.fault is Fault.FULL


@pytest.mark.skipif(connection.vendor != "sqlite", reason="only SQLite can limit its own size")
def test_a_database_stays_full_while_only_heartbeats_and_small_writes_fit(prod, monkeypatch):
    monkeypatch.setattr(database_health, "fault", Fault.FULL)
    monkeypatch.setattr(database_health, "_RECOVERY_BYTES", 100 * 2**20)  # more than other tests have left free
    (pages,) = connection.connection.execute("PRAGMA page_count").fetchone()
    with refusing_writes(f"PRAGMA max_page_count = {pages + 100}"):
        database_health.check()

    assert database_health.fault is Fault.FULL


def test_while_heartbeats_arrive_the_check_only_reads(prod, django_assert_num_queries):
    rows.cluster("unreachable", heard=rows.ago(days=1), error="It does not respond.")

    with django_assert_num_queries(1):
        database_health.check()
