"""The page of one finding."""

from limbo.diagnosis.core.causes import CauseCode
from limbo.records import Binding, ObjectRef, Subject, Workload
from tests.ui import rows
from tests.ui.markup import text
from tests.ui.rows import FINALIZER, OPERATOR, ago, bucket


def test_a_finding_shows_evidence_health_and_remedies_and_no_command_for_a_refused_one(admin, prod):
    page = admin.page(f"/findings/{rows.finding(prod, bucket('main')).pk}")

    shown = text(page)
    assert "It has 0 replicas. 30 min ago kubectl get deploy/storage-manager" in shown
    assert "Controller Down Deployment storage-manager Namespace operators Ready pods 0 of 0" in shown
    assert shown.index("Do this first Low risk Scale storage-manager") < shown.index("Refused. The evidence")
    assert "kubectl patch" not in page
    assert 'href="/causes/controller-down"' in page


def test_a_finding_compares_its_wait_with_the_usual_one_and_shows_changes_to_its_controller(admin, prod):
    main = bucket("main")
    rows.item(prod, main, deleting=True)
    rows.item(prod, OPERATOR, (), detail=Workload("manager", 0))
    rows.event(prod, OPERATOR, "scaled", ago(minutes=30), before=2, after=0)
    for name, account in (("its-own", "manager"), ("unrelated", "other")):
        binding = ObjectRef("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", None, name, f"uid-{name}")
        rows.tombstone(
            prod, binding, detail=Binding("ClusterRole", "x", (Subject("ServiceAccount", account, "operators"),))
        )
    for n, seconds in enumerate((3, 4, 5)):
        rows.event(prod, bucket(f"old{n}"), "released", finalizer=FINALIZER, seconds=seconds)
    rows.event(prod, bucket("unwatched"), "released", finalizer=FINALIZER, seconds=9000, witnessed=False)

    shown = text(admin.page(f"/findings/{rows.finding(prod, main).pk}"))

    assert f"{FINALIZER}: usually 4 s; now 25 min" in shown
    assert shown.index("Scaled from 2 to 0") < shown.index("RBAC permissions lost: ClusterRoleBinding its-own deleted")
    assert "unrelated" not in shown


def test_an_unexplained_deletion_has_the_section_that_its_advice_points_to(admin, prod):
    finding = rows.finding(prod, bucket("a"), why=rows.cause(bucket("a"), code=CauseCode.UNEXPLAINED))

    assert "What was ruled out It has 0 replicas." in text(admin.page(f"/findings/{finding.pk}"))
