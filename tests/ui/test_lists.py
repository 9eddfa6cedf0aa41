"""What the lists share: filters, paging, exports and bad URLs."""

import csv
import html
import io
import re

import pytest

from dashboard.findings.models import Finding
from tests.ui import rows
from tests.ui.markup import text
from tests.ui.rows import ago, bucket, incident_of


def test_following_the_pager_keeps_the_filter_and_the_sort(admin, prod):
    for n in range(55):
        rows.finding(prod, bucket(f"b{n:02}"))
    rows.finding(prod, bucket("a", "bank"))

    first = admin.page("/findings", namespace="shop", sort="-name")
    second = admin.page(html.unescape(re.search(r'href="([^"]+)" rel="next"', first)[1]))

    assert re.findall(r'row-link"[^>]*>(\w+)', second) == ["b04", "b03", "b02", "b01", "b00"]


@pytest.mark.parametrize(
    ("path", "name", "value"),
    [
        ("/findings", "cause", "gremlins"),
        ("/findings", "q", "a\0b"),
        ("/findings", "incident", "9" * 30),
        ("/history", "show", "some"),
        ("/finalizers", "skip", "-1"),
        ("/", "skip", "x"),
    ],
)
def test_a_bad_filter_is_named_and_the_page_still_shows(admin, prod, path, name, value):
    assert re.search(f"{name} is not valid: .+ This filter was ignored", text(admin.page(path, **{name: value})))


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/findings?cursor=x", 400),
        ("/history?cursor=x", 400),
        ("/findings.csv?state=sad", 400),
        ("/findings/none", 404),
        (f"/incidents/{10**30}", 404),
        (f"/history/{10**30}", 404),
        ("/causes/gremlins", 404),
    ],
)
def test_a_bad_url_gets_an_error_page(admin, path, status):
    response = admin.client.get(path)

    assert (response.status_code, "Go to the overview" in response.text) == (status, True)


def test_the_export_has_every_matching_finding_and_no_formula(admin, prod, monkeypatch):
    monkeypatch.setattr("dashboard.common.pagination.MAX_LIMIT", 2)
    for name in ("=cmd()", "a", "b", "c", "d"):
        rows.finding(prod, bucket(name))
    rows.finding(prod, bucket("other", "bank"))

    body = b"".join(admin.client.get("/findings.csv", {"namespace": "shop"}).streaming_content).decode("utf-8-sig")

    found = list(csv.DictReader(io.StringIO(body)))
    assert [row["name"] for row in found] == ["'=cmd()", "a", "b", "c", "d"]
    assert (found[1]["causes"], found[1]["culprit"]) == ("controller-down", "Deployment operators/storage-manager")


def test_a_page_past_the_end_does_not_say_that_nothing_is_wrong(admin, prod, monkeypatch):
    monkeypatch.setattr("dashboard.findings.views.listing.ROWS", 1)
    incident_of(prod, "a", "b")
    rows.item(prod, bucket("a"))
    second = html.unescape(re.search(r'href="([^"]+)" rel="next"', admin.page("/findings", q="bucket"))[1])
    Finding.objects.filter(name="b").delete()

    for path in ("/?skip=50", "/finalizers?skip=50", second):
        page = admin.page(path)
        assert not re.search("Nothing is stuck|No finalizers|No finding", page)
        assert "There are no more rows" not in admin.page(re.search(r'href="([^"]+)">Go to the first page', page)[1])


def test_a_resolved_finding_is_not_said_to_be_waiting(admin, prod):
    rows.finding(prod, bucket("main"), resolved=ago(minutes=1))

    export = b"".join(admin.client.get("/findings.csv?state=resolved").streaming_content).decode()

    assert "Bucket `main` was blocked because" in export
    assert "Bucket main was blocked because" in text(admin.page("/findings", state="resolved"))
