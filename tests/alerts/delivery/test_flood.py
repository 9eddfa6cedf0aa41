"""What chat and pager receivers get when many alerts fire at once."""

from collections import Counter

import pytest
from django.utils import timezone

from dashboard.alerts.delivery import keepalive
from dashboard.alerts.delivery.backlog import BacklogLog
from dashboard.alerts.models import Alert, Delivery, Flood
from dashboard.findings.models import Incident
from limbo.diagnosis.core.causes import CauseCode
from tests.alerts.delivery.test_sender import receiver
from tests.alerts.listeners import Hook
from tests.alerts.world import TEAMS, unsent
from tests.ui import rows

PAGER = unsent("ops", "pagerduty") | {"flood_limit": 2}
over_http = pytest.mark.django_db(transaction=True)


def settle(world, **length):
    for wait in (length or {"minutes": 1}, {"minutes": 1}):
        world.accept()
        world.wait(**wait)
    world.accept()


def sent(world, name="ops"):
    return [row.message for row in Delivery.objects.filter(receiver=name, state="sent").order_by("id")]


def summaries(world, name="ops"):
    return [message for message in sent(world, name) if message.cause == "alert-flood"]


def make_critical(*incidents):
    ids = [incident.id for incident in incidents]
    Incident.objects.filter(id__in=ids).update(critical_at=rows.ago(hours=1), changed=timezone.now())


@over_http
def test_people_get_the_limit_and_one_summary_while_programs_get_everything(world):
    with Hook() as chat, Hook() as pager, Hook() as webhook, Hook() as alertmanager:
        world.configure(
            receiver(chat, "chat", "apprise") | {"flood_limit": 2},
            receiver(pager, "pager", "pagerduty") | {"flood_limit": 2},
            receiver(webhook, "webhook"),
            receiver(alertmanager, "am", "alertmanager"),
        )
        incidents = world.storm(11) + world.storm(1, "api", code=CauseCode.API_UNAVAILABLE)
        world.wait(minutes=1)
        world.deliver()
        for incident in incidents:
            world.cure(incident)
        world.wait(minutes=1)
        world.deliver()

    assert Counter(body["status"] for body in webhook.bodies) == {"firing": 12, "resolved": 12}
    assert len({alert["labels"]["limbo_alert"] for body in alertmanager.bodies for alert in body}) == 12
    assert [body["title"] for body in chat.bodies] == [
        *["Warning: controller-down in prod"] * 2,
        "Warning: too many alerts to send one by one",
        *["Resolved: controller-down in prod"] * 2,
        "Resolved: too many alerts to send one by one",
    ]
    summary = chat.bodies[2]["message"]
    assert "holding back 10 firing alerts (0 critical)" in summary
    assert "Causes: controller-down (9) and api-unavailable (1)." in summary
    assert summary.endswith("https://limbo.example.com/alerts")
    actions = [(body["event_action"], body["dedup_key"]) for body in pager.bodies]
    assert [action for action, _ in actions] == ["trigger"] * 3 + ["resolve"] * 3
    assert len({key for _, key in actions[:3]} & {key for _, key in actions[3:]}) == 3
    assert not Flood.objects.exists()


@pytest.mark.parametrize(("limit", "alerts"), [({}, 10), ({"flood_limit": 0}, 11)])
def test_there_is_no_summary_within_the_limit(world, limit, alerts):
    world.configure(unsent("ops", "apprise") | limit)
    world.storm(alerts)
    settle(world)

    assert world.events() == ["firing"] * alerts


def test_warnings_do_not_keep_out_a_critical_alert(world):
    world.configure(PAGER)
    world.storm(6)
    withheld = Delivery.objects.filter(state="withheld").first().alert.incident
    make_critical(withheld)
    settle(world)

    assert [(each.event, each.severity) for each in sent(world) if each.incident == withheld.id] == [
        ("firing", "critical")
    ]


def test_critical_alerts_past_the_limit_make_the_summary_critical_but_do_not_hide_another_cause(world):
    world.configure(PAGER)
    incidents = world.storm(8)
    settle(world)
    make_critical(*incidents)
    settle(world)
    make_critical(other := world.stick(code=CauseCode.IN_USE))
    settle(world)

    first, second = summaries(world)
    assert (first.severity, second.event, second.severity, second.token) == (
        "warning",
        "escalated",
        "critical",
        first.token,
    )
    assert "4 firing alerts (4 critical)" in second.summary
    assert sent(world)[-1].incident == other.id


def test_a_lasting_flood_is_one_reminder_and_does_not_hold_back_later_alerts(world):
    world.configure(PAGER, remind_every="20m")
    world.storm(6)
    settle(world)
    settle(world, minutes=21)
    later = world.fire()
    world.accept()

    assert [(each.event, each.count) for each in summaries(world)] == [("flood", 4), ("reminder", 4)]
    assert [each.incident for each in sent(world) if each.event == "firing"][2:] == [later.id]


def test_the_last_alerts_are_sent_once_they_fit_and_then_the_summary_resolves(world):
    world.configure(PAGER)
    incidents = world.storm(6)
    settle(world)
    ended = {row.alert.incident for row in Delivery.objects.filter(state="withheld")[:2]}
    for incident in ended:
        world.cure(incident)
    settle(world)
    assert len(sent(world)) == 3

    settle(world, minutes=10)

    assert [each.event for each in sent(world)] == ["firing", "firing", "flood", "firing", "firing", "resolved"]
    assert {each.incident for each in sent(world)} - {None} == {one.id for one in set(incidents) - ended}
    assert summaries(world)[-1].event == "resolved"


def test_a_summary_is_not_resolved_before_it_is_accepted(world):
    world.configure(PAGER)
    incidents = world.storm(4)
    world.wait(minutes=1)
    for incident in incidents:
        world.cure(incident)
    world.live(minutes=1)
    assert Delivery.objects.filter(alert=None).get().event == "flood"

    settle(world)

    assert [each.event for each in summaries(world)] == ["flood", "resolved"]


@pytest.mark.parametrize("change", ["silenced", "unwatched", "replaced", "rerouted", "unlimited"])
def test_a_summary_resolves_when_its_alerts_leave_in_another_way(world, person, change):
    world.configure(PAGER)
    world.storm(5)
    settle(world)
    silence = {"cluster": "prod", "duration": "1h", "reason": "Known."}
    {
        "silenced": lambda: person("olga").post("/api/v1/silences", silence, "application/json"),
        "unwatched": lambda: world.set_cluster(active=False),
        "replaced": lambda: (world.set_cluster(replaced=timezone.now()), Incident.objects.update(state="resolved")),
        "rerouted": lambda: world.configure(PAGER, routes=[{"receivers": []}]),
        "unlimited": lambda: world.configure(PAGER | {"flood_limit": 0}),
    }[change]()
    settle(world)

    assert [each.event for each in summaries(world)] == ["flood", "resolved"]
    assert sum(each.event == "firing" for each in sent(world)) == (5 if change == "unlimited" else 2)


def test_a_silence_resolves_a_summary_while_the_cluster_is_stale(world, person):
    world.configure(PAGER, blind_after="24h")
    world.storm(5)
    settle(world)
    world.set_cluster(error="refused", synced=False)

    person("olga").post("/api/v1/silences", {"cluster": "prod", "duration": "1h", "reason": "x"}, "application/json")
    settle(world)

    assert [each.event for each in summaries(world)] == ["flood", "resolved"]


def test_a_team_learns_nothing_of_another_teams_flood(world, person):
    routes = [{"teams": team, "receivers": [team, "ops"]} for team in ("shop", "bank")]
    world.configure(PAGER, PAGER | {"name": "shop"}, PAGER | {"name": "bank"}, teams=TEAMS, routes=routes)
    world.storm(3, "s", "shop")
    world.storm(6, "b", "bank", code=CauseCode.API_UNAVAILABLE)
    settle(world)

    (own,) = summaries(world, "shop")
    assert own.count == 1
    assert "api-unavailable" not in own.text
    shared = f"/alerts/deliveries/{Delivery.objects.get(receiver='ops', event='flood').id}"
    assert "api-unavailable" in person("ada", "admin").get(shared).text
    assert "api-unavailable" not in person("sam").get(shared).text


def test_pages_and_metrics_show_what_is_held_back(world, person):
    world.configure(PAGER)
    world.storm(5)
    ada, delivery = person("ada", "admin"), Delivery.objects.filter(state="withheld").first()

    for path in (f"/alerts/{delivery.alert_id}", f"/alerts/deliveries/{delivery.id}"):
        assert "Held back by the receiver" in ada.get(path).text
        assert "Next attempt" not in ada.get(path).text
    assert "Held back" in ada.get(f"/incidents/{delivery.alert.incident_id}").text
    assert 'limbo_alerts_withheld{receiver="ops"} 3.0' in ada.get("/metrics").text
    assert len(ada.get("/api/v1/deliveries?state=withheld").json()["items"]) == 3


@over_http
def test_alertmanager_gets_many_alerts_in_one_keepalive(world, hook, monkeypatch):
    monkeypatch.setattr(keepalive, "PER_REQUEST", 3)
    world.configure(receiver(hook, type="alertmanager"))
    world.storm(5)
    world.deliver()
    hook.answers = [(503, {})]
    for _ in range(2):
        world.wait(minutes=1)
        world.deliver()

    assert [len(body) for body in hook.bodies] == [1] * 5 + [3, 3, 2]
    repeated = {alert["labels"]["limbo_alert"] for body in hook.bodies[-2:] for alert in body}
    assert repeated == set(Alert.objects.values_list("token", flat=True))


def test_a_backlog_is_logged_and_so_is_its_end(world, caplog):
    caplog.set_level("INFO", "dashboard")
    backlog = BacklogLog()
    world.storm(3)
    backlog.check()
    world.skip(minutes=2)
    backlog.check()
    world.accept()
    backlog.check()
    backlog.check()

    assert caplog.messages == [
        "Delivery to ops is behind: 3 messages queued, the oldest for 2 min.",
        "Delivery to ops has caught up.",
    ]
