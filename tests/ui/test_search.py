"""The search for findings."""

import re

import pytest

from limbo.diagnosis.core.model import State
from limbo.records import APIResource, ObjectRef
from tests.ui import rows
from tests.ui.markup import text
from tests.ui.rows import bucket


@pytest.mark.parametrize("pasted", ["shop/main", "bucket/main", "buckets.storage.example.com/main", " shop/main "])
def test_a_pasted_name_goes_straight_to_its_finding(admin, prod, pasted):
    finding = rows.finding(prod, bucket("main"))
    rows.finding(prod, bucket("main-2"))

    assert admin.client.get("/findings", {"q": pasted, "jump": 1}).url == f"/findings/{finding.pk}"


def test_ns_is_short_for_namespace_and_a_deleted_name_leads_to_its_deletion(admin, prod):
    finding = rows.finding(prod, ObjectRef("v1", "Namespace", None, "foo", "uid-foo"))
    gone = rows.tombstone(prod, bucket("old"))

    assert admin.client.get("/findings", {"q": "ns/foo", "jump": 1}).url == f"/findings/{finding.pk}"
    assert admin.client.get("/findings", {"q": "shop/old", "jump": 1}).url == f"/history/{gone.pk}"


def test_a_pasted_name_that_two_objects_share_lists_both(admin, prod):
    rows.finding(prod, bucket("main"))
    rows.finding(prod, bucket("main", kind="Queue"))

    assert re.findall(r"main (Bucket|Queue)", text(admin.page("/findings", q="shop/main"))) == ["Bucket", "Queue"]


def test_search_takes_what_kubectl_prints_and_accepts(shopper, prod):
    group = "networking.k8s.io"
    rows.serve(
        prod,
        APIResource(group, "v1", "Ingress", "ingresses", True),
        APIResource(group, "v1", "NetworkPolicy", "networkpolicies", True, short_names=("netpol",)),
    )
    kinds = {"web": "Ingress", "np": "NetworkPolicy", "data-0": "PersistentVolumeClaim", "tenant-12": "Certificate"}
    for name, kind in kinds.items():
        rows.finding(prod, bucket(name, kind=kind))
    rows.finding(prod, ObjectRef("v1", "Namespace", None, "shop", "uid-shop"))
    rows.finding(prod, bucket("orphan"), State.LEFTOVER)
    rows.item(prod, bucket("web", kind="Ingress"), ("example.com/lb",))
    expected = {
        "example.com/lb": {"web"},
        "ns shop": {"shop"},
        "pvc data-0": {"data-0"},
        "kubectl get pvc data-0 -n shop": {"data-0"},
        "ingresses/web": {"web"},
        "netpol/np": {"np"},
        "certificates/tenant-1": {"tenant-12"},
        "Terminating": {*kinds, "shop"},
        "data-0   Terminating   25m": {"data-0"},
    }

    assert {query: set(shopper.names(q=query)) for query in expected} == expected
    assert [shopper.names(kind=kind) for kind in ("netpol", f"ingresses.{group}")] == [["np"], ["web"]]
    assert '<option value="Certificate">' in shopper.page("/findings", kind="netpol")
    assert '<option value="Ingress">' in shopper.page("/history")


def test_a_search_for_a_path_stays_on_the_list_and_obeys_the_other_filters(admin, prod):
    rows.finding(prod, bucket("main"))

    assert "main Bucket" in text(admin.page("/findings", q="shop/main"))
    assert "No finding matches" in admin.page("/findings", q="shop/main", kind="Pod")
    assert "Other tabs have 1 open finding" in text(admin.page("/findings", q="shop/main", state="leftover"))
