"""What the pages show to a user who may see only some namespaces."""

import re

import pytest
from msgspec.structs import replace

from limbo.records import ObjectRef, Workload
from tests.ui import rows
from tests.ui.markup import text
from tests.ui.rows import OPERATOR, bucket


def test_no_page_shows_a_scoped_viewer_anything_outside_their_scope(shopper, prod):
    mine, theirs = bucket("main"), bucket("vault", "bank")
    finding = rows.finding(prod, mine)
    incident = rows.incident(hidden := rows.finding(prod, theirs), finding)
    private = rows.incident(rows.finding(prod, ref := bucket("vault2", "bank"), why=rows.cause(ref, key="other")))
    rows.item(prod, mine, deleting=True)
    rows.item(prod, theirs, ("bank.example.com/audit",), deleting=True)
    rows.item(prod, OPERATOR, (), detail=Workload("manager", 0))
    rows.event(prod, OPERATOR, "scaled", before=7, after=0)
    gone = rows.tombstone(prod, bucket("vault3", "bank"))
    rows.coverage(prod, "widgets", "failing", "service hook.operators.svc not found")
    edge = rows.cluster("faraway")

    lists = ("/", "/findings", "/history", "/finalizers", "/clusters", f"/clusters/{prod.pk}", "/status")
    pages = [shopper.page(path) for path in (*lists, f"/findings/{finding.pk}", f"/incidents/{incident.pk}")]
    pages.append(b"".join(shopper.client.get("/findings.csv").streaming_content).decode())

    assert "Bucket main is blocked because" in text(pages[0])
    for secret in ("vault", "bank", "operators", "storage-manager", "secret-image", "faraway", "Scaled from"):
        assert not [page for page in pages if secret in page], secret
    for path in (f"/findings/{hidden.pk}", f"/incidents/{private.pk}", f"/history/{gone.pk}", f"/clusters/{edge.pk}"):
        assert shopper.client.get(path).status_code == 404
    assert shopper.client.get("/findings", {"q": "bank/vault", "jump": 1}).url == "/findings?q=bank%2Fvault"


def test_the_overview_explains_why_it_is_empty_to_a_user_with_no_team(stranger, prod):
    assert "You are not in a team yet" in text(stranger.page("/"))


@pytest.mark.parametrize(("namespace", "owners"), [("operators", "an admin"), ("bank", "team bank")])
def test_a_safe_fix_outside_the_scope_stays_first_as_a_request_to_its_owners(shopper, prod, namespace, owners):
    main, operator = bucket("main"), ObjectRef("apps/v1", "Deployment", namespace, "storage-manager", "uid-operator")
    why = rows.cause(main, operator, advice="Scale `storage-manager` up. Do not remove the finalizer.")
    scale, strip = rows.remedies(why)
    finding = rows.finding(prod, main, why=why, remedies=(scale, replace(strip, refused=None)))
    incident, ask = rows.incident(finding), f"Ask {owners} to run scale-up-controller"

    for path in (f"/findings/{finding.pk}", f"/incidents/{incident.pk}"):
        shown = text(shopper.page(path))
        assert f"Do this first Low risk {ask}" in shown
        assert f"Ask {owners} to fix it. Do not remove the finalizer." in shown
        assert re.search(f"Please help with Bucket shop/main in cluster prod.*/findings/{finding.pk}", shown)
        assert "storage-manager" not in shown
    assert ask in text(shopper.page("/"))
    assert shopper.get("/incidents")["items"][0]["next_action"].replace("`", "").startswith(ask)
