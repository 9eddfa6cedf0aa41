"""The pages about finalizers, causes and the API."""

import re

import pytest

from limbo.diagnosis.core.causes import CauseCode
from limbo.records import ObjectRef
from tests.ui import rows
from tests.ui.markup import text
from tests.ui.rows import FINALIZER, bucket


def test_the_finalizers_page_shows_usage_wait_times_and_purpose(admin, prod):
    rows.item(prod, bucket("held"), deleting=True)
    rows.item(prod, bucket("fine"))
    rows.item(
        prod, ObjectRef("v1", "PersistentVolumeClaim", "shop", "data", "uid-data"), ("kubernetes.io/pvc-protection",)
    )
    for n in range(1, 21):
        rows.event(prod, bucket(f"old{n}"), "released", finalizer=FINALIZER, seconds=2 * n)

    shown = text(admin.page("/finalizers"))

    assert f"{FINALIZER} Not in the catalog. Checking… 2 Buckets 1 21 s of 20 38 s" in shown
    assert re.search(r"kubernetes.io/pvc-protection Kubernetes\. .*pod", shown)
    assert FINALIZER not in text(admin.page("/finalizers", q="claim"))


@pytest.mark.parametrize("code", CauseCode)
def test_every_cause_has_help_inside_the_product(admin, code):
    article = admin.page(f"/causes/{code}").partition("<article")[2].partition("</article>")[0]

    assert len(article.split()) > 20
    assert ".md" not in "".join(re.findall(r'href="[^"]*"', article))


def test_the_api_page_shows_every_operation_of_the_schema(admin):
    paths = admin.client.get("/api/v1/openapi.json").json()["paths"]
    shown = text(admin.page("/api-docs"))

    assert len(paths) > 10
    for path, methods in paths.items():
        assert all(f"{method.upper()} {path.removeprefix('/api/v1')} " in shown for method in methods)
