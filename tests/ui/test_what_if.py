"""The What if form, on stored rows. tests/preflight/test_pages.py checks its forecasts on a real cluster."""

import html
import json
import re

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from dashboard.findings.preflight import views
from limbo.records import APIResource, ObjectRef
from tests.ui import rows
from tests.ui.markup import text

VERBS = ("list", "watch", "delete")
MANIFEST = b"{apiVersion: storage.example.com/v1, kind: Bucket, metadata: {name: a}, spec: {password: hunter2}}"


@pytest.fixture(autouse=True)
def shop(prod):
    rows.serve(
        prod,
        APIResource("", "v1", "Namespace", "namespaces", False, VERBS, ("ns",)),
        APIResource("storage.example.com", "v1", "Bucket", "buckets", True, VERBS),
    )
    for ref in (rows.bucket("a"), rows.bucket("b"), rows.bucket("c", "bank")):
        rows.item(prod, ref, ())
    for name in ("bank", "shop"):
        rows.item(prod, ObjectRef("v1", "Namespace", None, name, f"uid-{name}"), ())


def submit(person, **fields):
    return person.client.post("/what-if", {"link": "1", **fields}, follow=True)


def upload():
    return SimpleUploadedFile("app.yaml", MANIFEST)


@pytest.mark.parametrize(
    ("pasted", "query", "deleted"),
    [
        ("$ kubectl delete ns shop --wait=false", "target=ns+shop&cascade=background", "1 Namespace"),
        ("bucket --all -n shop", "target=bucket+--all&namespace=shop&cascade=background", "2 Buckets"),
        ("k -n shop delete bucket/a --cascade=orphan", "target=bucket%2Fa&namespace=shop&cascade=orphan", "1 Bucket"),
    ],
)
def test_a_pasted_command_gets_an_answer_with_an_address(admin, pasted, query, deleted):
    page = submit(admin, target=pasted)

    assert page.redirect_chain == [(f"/what-if?{query}", 302)]
    assert re.search(f"This would delete [^.]*{deleted}", text(page.text))


def test_an_upload_can_be_shared_and_survives_a_change_of_cascade(admin, shopper):
    page = submit(admin, file=upload(), namespace="shop")
    objects = re.search(r'name="objects" value="(.*?)" checked', page.text)[1]

    assert "hunter2" not in str(views._signer().unsign_object(objects))
    assert "would delete 1 Bucket" in text(shopper.page(page.redirect_chain[0][0]))
    assert "would delete 1 Bucket" in text(submit(admin, objects=objects, namespace="shop", cascade="orphan").text)
    assert "This link is incomplete" in admin.client.get("/what-if", {"objects": objects[:-3]}).text


def test_an_upload_that_is_too_large_for_a_link_is_still_answered(admin, monkeypatch):
    monkeypatch.setattr(views, "MAX_URL", 50)

    page = submit(admin, file=upload(), namespace="shop")

    assert not page.redirect_chain
    assert all(words in text(page.text) for words in ("would delete 1 Bucket", "has no address"))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"manifests": MANIFEST.decode()}, "Did you mean namespace shop? If not, set the namespace to default."),
        ({"target": "shop"}, "as the target, or use manifests."),
        ({"target": "kubectl delete ns shop --force"}, "Limbo cannot simulate --force"),
        ({"target": "kubectl delete ns shop --context other"}, "The cluster does not exist"),
    ],
)
def test_an_error_names_the_fields_of_the_page(admin, fields, expected):
    assert expected in text(submit(admin, **fields).text)


def test_the_api_pages_example_works_as_it_is(shopper):
    example = re.search(r"/preflight --json '(.*?)'", html.unescape(shopper.page("/api-docs")))[1]
    headers = {"Authorization": f"Bearer {shopper.token}"}

    response = shopper.client.post("/api/v1/preflight", example, "application/json", headers=headers)

    assert (json.loads(example)["target"], response.status_code) == ("ns/shop", 200)
