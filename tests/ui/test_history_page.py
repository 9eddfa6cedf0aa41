"""The History page and its search."""

import html
import re

import pytest

from dashboard.findings.queries import history, history_pagination
from tests.ui import rows
from tests.ui.markup import text
from tests.ui.rows import FINALIZER, ago, bucket


def test_history_keeps_instant_deletions_and_flags_forced_ones(admin, prod):
    rows.tombstone(prod, bucket("instant"))
    forced = rows.tombstone(prod, bucket("ripped"), took=600, held=FINALIZER)
    finding = rows.finding(prod, bucket("ripped"), resolved=ago(minutes=1), forced=f" {FINALIZER} ")

    assert re.search(r"instant Bucket in shop .{23} <1 s", text(admin.page("/history", q="inst")))
    for show in ("held", "stuck", "forced"):
        shown = text(admin.page("/history", show=show))
        assert f"10 min {FINALIZER} Force-deleted" in shown
        assert "instant" not in shown
    assert admin.client.get(f"/history/{forced.pk}").url == f"/findings/{finding.pk}"
    assert f"Someone removed {FINALIZER} while" in text(admin.page(f"/findings/{finding.pk}"))


def test_history_is_searched_by_a_finalizers_whole_name(admin, prod):
    rows.tombstone(prod, bucket("guarded"), held=FINALIZER)

    assert "guarded Bucket" in text(admin.page("/history", q=FINALIZER))


@pytest.mark.parametrize("query", [{"namespace": "bank"}, {"q": "bank/vault"}])
def test_a_large_incident_does_not_hide_older_stuck_deletions(admin, prod, monkeypatch, query):
    monkeypatch.setattr(history, "MAX_NOTABLE", 2)
    for ref, days in ((bucket("vault", "bank"), 2), (bucket("a"), 1), (bucket("b"), 1)):
        rows.tombstone(prod, ref, ago(days=days))
        rows.finding(prod, ref, resolved=ago(days=days))

    assert "vault Bucket" in text(admin.page("/history", show="stuck", **query))


def test_a_search_of_history_says_how_far_it_got_and_an_exact_name_reaches_all_of_it(admin, prod, monkeypatch):
    monkeypatch.setattr(history_pagination, "WINDOW", 3)
    rows.tombstone(prod, bucket("needle"), ago(days=20))
    for n in range(6):
        rows.tombstone(prod, bucket(f"hay{n}"))

    first = admin.page("/history", q="need")
    further = admin.page(html.unescape(re.search(r'href="([^"]+)" rel="next"', first)[1]))

    assert "Searched back to" in first
    assert "needle" not in first
    assert "needle Bucket" in text(further)
    assert "needle Bucket" in text(admin.page("/history", q="shop/needle"))


def test_history_opens_on_what_was_held(admin, prod):
    rows.tombstone(prod, bucket("churn", kind="Endpoints"))
    rows.tombstone(prod, bucket("guarded"), held=FINALIZER)
    rows.tombstone(prod, bucket("stranded", kind="Pod"))
    rows.finding(prod, bucket("stranded", kind="Pod"), resolved=ago(minutes=1))

    def listed(**query):
        return set(re.findall(r'row-link"[^>]*>(\w+)', admin.page("/history", **query)))

    assert listed() == {"guarded", "stranded"}
    assert listed(show="all") == {"guarded", "stranded", "churn"}
    assert listed(q="churn") == {"churn"}
