"""What the pages and alerts say that a deletion destroys, the rescue page, and holds, on a fake cluster."""

import io
import zipfile
from datetime import timedelta

import msgspec
import pytest
from django.core.cache import cache
from django.utils import timezone
from msgspec.structs import replace

from dashboard import runtime
from dashboard.accounts.actor import Actor
from dashboard.accounts.models import AuditEntry
from dashboard.accounts.permissions.scope import Scope, scope_of
from dashboard.alerts.evaluation.evaluator import Sweeper
from dashboard.alerts.models import Delivery
from dashboard.findings.models import Finding, Incident
from dashboard.findings.preflight.risks import late_finalizers
from dashboard.remediation.apply import client, execution
from dashboard.remediation.apply.guards import GuardRunner, proposal
from dashboard.remediation.models import FollowUp, Hold, Plan, Step
from dashboard.remediation.plans import planning, policy
from dashboard.remediation.scoped import redact_report
from limbo import kinds
from limbo.config.schema import Alerts, DataLossRule, Receiver, Team
from limbo.records import PolicyRule
from limbo.remote.results import Prediction
from tests.diagnosis.fake import BUCKET, CONFIG, NOW
from tests.diagnosis.test_losses import MANAGED, TERMINATING, claim, database, pod, provider, remedy
from tests.ui.conftest import Person
from watcher.models import Event

LOSS = "the data on its volume (500Gi)"
TEAMS = (Team(name="shop", namespaces=("shop",), users=("shopper",)),)


@pytest.fixture
def configure(watched, monkeypatch):
    def set_alerts(**alerts):
        receivers = (Receiver(name="ops", type="webhook", url="http://127.0.0.1:1/"),)
        config = replace(CONFIG, teams=TEAMS, alerts=Alerts(receivers=receivers, group_wait=timedelta(), **alerts))
        monkeypatch.setattr(runtime, "config", lambda: config)

    # Remediation is on, and only the guards that call an API server are left out.
    monkeypatch.setattr(policy, "why_off", lambda cluster: "")
    monkeypatch.setattr(client, "describe", lambda cluster, user: "as Limbo")
    for guard in ("object", "controller", "dry_run"):
        monkeypatch.setattr(GuardRunner, f"_check_{guard}", lambda self: None)
    set_alerts()
    cache.clear()
    return set_alerts


@pytest.fixture
def admin(configure):
    return Person("admin", "admin")


@pytest.fixture
def shopper(configure):
    return Person("shopper", "operator")


def finding(record):
    return Finding.objects.select_related("cluster").get(uid=record.uid)


def plan_for(person, record, action):
    offer = (finding(record), remedy(finding(record).diagnosis, action))
    return planning.plan_remedy(Actor(person.user), offer, planning.PlanRequest("a test"))


def hold(person, record, reason="Ask Kim first."):
    return person.client.post(f"/findings/{finding(record).pk}/hold", {"reason": reason}, follow=True)


def test_every_page_says_what_is_destroyed_before_its_button(watched, cluster, admin):
    orders, _ = database(cluster), provider(cluster)
    watched.settle()
    plan = plan_for(admin, orders, "scale-up-controller")
    Plan.objects.update(state="needs-approval", requester=None)

    for path in (f"/findings/{finding(orders).pk}", f"/incidents/{Incident.objects.get().pk}"):
        page, markdown = admin.page(path).split('<pre id="markdown"')
        assert page.index("db-orders") < page.index("--replicas=1")
        assert markdown.index("**Destroys**") < markdown.index("--replicas=1")
    page = admin.page(f"/plans/{plan.pk}")
    assert page.index("db-orders") < page.index(">Approve<")
    assert admin.get(f"/plans/{plan.pk}")["steps"][0]["destroys"][0]["external_id"] == "db-orders"


def test_a_team_sees_its_own_losses_and_a_count_of_the_rest(watched, cluster, shopper):
    pod(cluster, data := claim(cluster, **TERMINATING))
    other = claim(cluster, "secret-books", namespace="bank", **TERMINATING)
    for one in (data, other):
        cluster.change(one, finalizers=("storage.example.com/cleanup",))
    cluster.operator(replicas=0, rule=PolicyRule(("",), ("persistentvolumeclaims",), ("update", "watch")))
    watched.settle()

    page = shopper.page(f"/findings/{finding(data).pk}")

    assert LOSS in page
    assert "data of 1 more object, hidden or not listed here" in page
    assert "secret-books" not in page


def test_what_if_lists_what_a_step_destroys(watched, cluster, admin):
    database(cluster, deletion_timestamp=None)
    provider(cluster)
    watched.settle()

    steps = admin.page("/what-if", target="instance/orders").split('<ol class="steps">')[1]

    assert steps.index("This step destroys") < steps.index("db-orders") < steps.index(" delete ")


def test_the_command_line_can_read_a_servers_forecast(watched, cluster, admin):
    claim(cluster)
    watched.settle()

    answer = admin.ask("/cli/preflight", target="namespace/shop").content

    (step,) = msgspec.json.decode(answer, type=Prediction).forecast.order
    assert (step.destroys[0].what, step.action) == (LOSS, None)


def test_a_preview_does_not_name_another_teams_controller(watched, cluster, shopper):
    cluster.operator("secret-storage", replicas=0)
    main = cluster.bucket()
    watched.settle()
    offered = proposal(finding(main), remedy(finding(main).diagnosis, "remove-finalizer"))
    checked = replace(offered, controllers={"Deployment operators/secret-storage": "hash"})

    assert "secret-storage" not in redact_report(checked, "fake", scope_of(shopper.user)).as_json()


def test_a_plan_is_refused_once_it_would_destroy_more(watched, cluster, admin):
    orders, _ = database(cluster), provider(cluster)
    watched.settle()
    step = plan_for(admin, orders, "scale-up-controller").steps.get()
    step.plan.applier = admin.user
    database(cluster, "invoices")
    watched.settle()

    execution.apply_step(step)

    assert (step.state, "destroy data that was not listed" in step.outcome) == ("refused", True)


def test_a_button_does_not_work_for_losses_that_its_page_did_not_show(watched, cluster, admin):
    orders, _ = database(cluster), provider(cluster)
    watched.settle()
    path = f"/findings/{finding(orders).pk}"
    shown = admin.page(path).split('name="losses" value="')[1][:16]
    press = f"{path}/remedies/{remedy(finding(orders).diagnosis, 'scale-up-controller').id}"
    assert "has changed" not in admin.client.post(press, {"losses": shown, "reason": "a"}, follow=True).text
    database(cluster, "invoices")
    watched.settle()

    assert "has changed" in admin.client.post(press, {"losses": shown, "reason": "a"}, follow=True).text


def test_a_removal_by_a_plan_names_the_plan_and_the_abandoned_resource(watched, cluster, admin, monkeypatch):
    orders, _ = database(cluster), provider(cluster)
    watched.settle()
    step = plan_for(admin, orders, "remove-finalizer").steps.get()
    monkeypatch.setattr(execution.kube_events, "create", lambda step: "")
    step.move(Step.State.WRITING)
    execution._mark_applied(step, "The write was made.")
    cluster.remove(orders)
    watched.settle()

    shown = admin.get(f"/findings/{finding(orders).pk}")
    assert (shown["forced"], shown["forced_by_plan"]) == ([MANAGED], step.plan_id)
    assert f"plan {step.plan_id} removed" in admin.page(f"/findings/{finding(orders).pk}")
    assert "db-orders" in FollowUp.objects.get().abandons


def test_a_hold_refuses_a_fix_for_another_object_until_it_is_lifted(watched, cluster, admin):
    orders, other, _ = database(cluster), database(cluster, "other"), provider(cluster)
    watched.settle()

    assert "Ask Kim first." in hold(admin, orders).text
    assert "is on hold" in admin.page(f"/findings/{finding(other).pk}")
    assert plan_for(admin, other, "scale-up-controller").steps.get().checked.failure.name == "hold"
    assert plan_for(admin, orders, "keep-data").state == "ready"

    admin.client.post(f"/holds/{Hold.objects.get().pk}/lift", {"reason": "Kim agrees."})
    assert plan_for(admin, other, "scale-up-controller").state == "ready"
    entries = AuditEntry.objects.filter(action__startswith="hold.").order_by("pk")
    assert list(entries.values_list("action", "reason")) == [
        ("hold.placed", "Ask Kim first."),
        ("hold.lifted", "Kim agrees."),
    ]


@pytest.mark.parametrize("reason", ["", " ", "x" * 2001, "a\0b"])
def test_a_hold_needs_a_reason_that_is_text(watched, cluster, admin, reason):
    orders = database(cluster)
    watched.settle()

    assert (hold(admin, orders, reason).status_code, Hold.objects.count()) == (200, 0)


def test_a_hold_is_hidden_from_other_teams_and_ends_with_its_object(watched, cluster, admin, shopper):
    orders = database(cluster)
    watched.settle()
    hold(admin, orders)

    assert (len(admin.get("/holds")["items"]), shopper.get("/holds")["items"]) == (1, [])
    assert shopper.client.post(f"/holds/{Hold.objects.get().pk}/lift").status_code == 404
    cluster.remove(orders)
    watched.settle()
    assert admin.get("/holds")["items"] == []


def test_the_rescue_shows_no_steps_until_the_data_is_kept(watched, cluster, admin, shopper):
    user = pod(cluster, data := claim(cluster, **TERMINATING))
    cluster.whole[user.uid][1]["spec"]["containers"] = [{"env": [{"name": "PASSWORD", "value": "hunter2"}]}]
    watched.settle()
    path = f"/findings/{finding(data).pk}/rescue"

    assert ("Keep the data of" in (page := admin.page(path)), "kubectl apply" in page) == (True, False)
    assert ("Send this page to an admin" in (page := shopper.page(path)), "pv-data" in page) == (True, False)

    volume = cluster.records(kinds.PV)[0]
    cluster.whole[volume.uid][1]["spec"]["persistentVolumeReclaimPolicy"] = "Retain"
    assert ("kubectl apply" in admin.page(path), "kubectl apply" in shopper.page(path)) == (True, False)
    archive = zipfile.ZipFile(io.BytesIO(shopper.client.get(f"{path}/manifests").content))
    saved = "".join(archive.read(name).decode() for name in archive.namelist())
    assert ("volumeName: pv-data" in saved, "PASSWORD" in saved, "hunter2" in saved) == (True, True, False)
    assert AuditEntry.objects.filter(action="manifests.downloaded").count() == 1


def test_a_team_cannot_download_manifests_that_include_a_volume(watched, cluster, shopper):
    data = claim(cluster, **TERMINATING)
    watched.settle()
    volume = cluster.records(kinds.PV)[0]
    full = cluster.whole[volume.uid][1]
    full["spec"]["claimRef"], full["metadata"]["deletionTimestamp"] = {"namespace": "shop", "name": "data"}, "now"
    cluster.remove(data)
    watched.settle()

    response = shopper.client.get(f"/findings/{finding(data).pk}/rescue/manifests", follow=True)

    assert "outside your scope" in response.text
    assert not AuditEntry.objects.filter(action="manifests.downloaded").exists()


@pytest.mark.parametrize(
    ("rules", "policy_of_volume", "alerted"),
    [
        ((), "Delete", False),
        ((DataLossRule(),), "Delete", True),
        ((DataLossRule(),), "Retain", False),
        ((DataLossRule(namespaces=("bank",)),), "Delete", False),
        ((DataLossRule(namespaces=("sh*",), labels={"tier": "prod*"}),), "Delete", True),
        ((DataLossRule(labels={"tier": "test"}),), "Delete", False),
    ],
)
def test_a_selected_claim_that_would_lose_data_alerts_at_once(
    watched, cluster, configure, rules, policy_of_volume, alerted
):
    configure(data_loss=rules)
    pod(cluster, claim(cluster, policy=policy_of_volume, deletion_timestamp=NOW))
    cluster.change(cluster.namespace("shop"), labels={"tier": "production"})
    watched.settle()

    Sweeper().sweep()

    messages = [delivery.message for delivery in Delivery.objects.all()]
    assert [(one.severity, one.destroys_count) for one in messages] == [("critical", 1)] * alerted
    assert all(one.text.index(LOSS) < one.text.index("limbo rescue") < one.text.index("stop using") for one in messages)


def test_keeping_the_data_does_not_end_the_incident(watched, cluster, configure):
    configure(data_loss=(DataLossRule(),))
    pod(cluster, data := claim(cluster, deletion_timestamp=NOW))
    watched.settle()

    cluster.whole[cluster.records(kinds.PV)[0].uid][1]["spec"]["persistentVolumeReclaimPolicy"] = "Retain"
    watched.settle(kinds.PV)

    assert (finding(data).state, finding(data).diagnosis.remedies[0].destroys) == ("stuck", ())


def test_risks_say_what_was_not_checked(watched, admin):
    watched.settle()

    assert admin.get("/risks")["unchecked"]
    assert "Not checked" in admin.page("/risks")


@pytest.mark.parametrize(("kind", "seen", "listed"), [("Bucket", 3, 1), ("Bucket", 2, 0), ("Uninstalled", 3, 0)])
def test_a_late_finalizer_needs_several_samples_and_a_kind_that_is_served(watched, kind, seen, listed):
    watched.settle()
    late = {"group": BUCKET.group, "kind": kind, "finalizer": "a.b/c", "seconds": 9, "at": timezone.now()}
    Event.objects.bulk_create(Event(cluster=watched.row, type="added", **late) for _ in range(seen))

    assert len(late_finalizers(watched.row, Scope(everything=True))) == listed
