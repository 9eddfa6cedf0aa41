"""How the pages show a cluster's coverage and staleness."""

import re

import pytest

from dashboard.findings.models import Pass
from tests.ui import rows
from tests.ui.markup import text
from tests.ui.rows import ago


def test_a_clusters_page_gives_the_rule_for_each_forbidden_kind(admin, prod):
    rows.coverage(prod, "widgets.example.com", "failing")
    assert "apiGroups" not in text(admin.page(f"/clusters/{prod.pk}"))

    rows.coverage(prod, "deployments.apps", "forbidden")
    assert 'apiGroups: ["apps"], resources: ["deployments"]' in text(admin.page(f"/clusters/{prod.pk}"))


@pytest.mark.parametrize(
    ("set_up", "expected"),
    [
        (lambda: None, "No cluster is being watched"),
        (
            lambda: rows.coverage(rows.cluster(), "secrets", "forbidden"),
            "prod has partial coverage. Limbo cannot list secrets",
        ),
        (lambda: rows.cluster(error="connection refused"), "prod is stale. connection refused"),
        (lambda: rows.cluster(heard=ago(minutes=3)), "shows data from 3 min ago"),
        (lambda: rows.cluster(synced=False), "prod is syncing"),
        (lambda: (rows.cluster(), Pass.objects.update(finished=ago(minutes=9))), "no longer diagnosed"),
    ],
)
def test_missing_data_is_never_shown_as_healthy(admin, set_up, expected):
    set_up()

    page = admin.page("/")

    assert expected in text(page)
    assert not re.search(r'class="[^"]*\bgood\b', page + admin.page("/status"))


def test_among_many_clusters_the_stale_one_is_shown_on_every_page(admin):
    for n in range(8):
        rows.cluster(f"c{n}", error="refused" if n == 7 else "")

    assert re.search(r"<b>c7</b>\s+stale", admin.page("/history"))


def test_a_clusters_page_puts_its_blind_spots_first_with_their_reasons(admin, prod):
    rows.coverage(prod, "apples")
    rows.coverage(prod, "secrets", "forbidden", "cannot list resource")

    shown = text(admin.page(f"/clusters/{prod.pk}"))

    assert shown.index("secrets cannot list resource Forbidden") < shown.index("apples")


def test_every_list_has_a_banner_while_a_cluster_is_stale(admin):
    rows.cluster(error="connection refused")

    for path in ("/findings", "/history", "/finalizers", "/status"):
        assert "prod is stale." in admin.page(path), path


def test_a_backlog_is_shown_as_one_and_the_cluster_stays_fresh(admin, shopper, prod):
    Pass.objects.update(backlog=3200)

    (cluster,) = admin.get("/clusters")["items"]

    assert (cluster["state"], cluster["error"], cluster["backlog"]) == ("fresh", None, 3200)
    assert [spot["resource"] for spot in admin.get("/findings")["blind_spots"]] == ["*"]
    for path in ("/", "/findings"):
        assert "prod has a backlog. 3,200 deletions are waiting" in text(admin.page(path))
        assert "prod has a backlog. Many deletions are waiting" in text(shopper.page(path))
    assert not re.search(r'class="[^"]*\bgood\b', admin.page("/"))
    assert shopper.get("/clusters")["items"][0]["backlog"] is None
