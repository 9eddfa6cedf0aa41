"""What a server does not load or send while it has no need to."""

import subprocess
import sys
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from dashboard.celery import app
from dashboard.server.celery_services import Scheduler
from tests.support.server import environment
from watcher.models import Cluster

LOADED = """
import sys
import dashboard.asgi, dashboard.server.celery_services, dashboard.server.monitor, watcher.service
dashboard.celery.app.loader.import_default_modules()
print(*sys.modules)
"""


def test_a_server_starts_without_what_only_some_requests_need(tmp_path):
    env = environment(LIMBO_DATA_DIR=tmp_path)

    loaded = set(subprocess.check_output([sys.executable, "-c", LOADED], env=env, text=True).split())

    assert "dashboard.findings.urls" in loaded
    assert not loaded & {"ninja", "markdown_it", "apprise", "kubernetes", "redis", "psycopg", "rich", "requests"}


def is_sent(task):
    app.loader.import_default_modules()
    scheduler, sent = Scheduler(app), []
    scheduler.apply_async = lambda entry, **_: sent.append(entry.task)
    scheduler.apply_entry(scheduler.schedule[task])
    return sent == [task]


@pytest.mark.django_db
def test_beat_sends_a_sweep_only_if_it_has_work():
    Cluster.objects.create(name="prod", synced=True, heard=timezone.now() - timedelta(hours=1))
    assert not is_sent("findings.sweep")
    assert not is_sent("dashboard.remediation.tasks.sweep")
    assert is_sent("findings.prune")

    Cluster.objects.update(heard=timezone.now())

    assert is_sent("findings.sweep")


@pytest.mark.django_db(transaction=True)
def test_beat_sends_a_sweep_if_its_connection_is_lost_and_then_reconnects():
    connection.ensure_connection()
    connection.connection.close()

    assert is_sent("findings.sweep")
    assert not is_sent("findings.sweep")
