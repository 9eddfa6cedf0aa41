"""When an incident's alert fires, escalates, repeats and ends."""

import pytest

from dashboard.alerts import retention
from dashboard.alerts.delivery import keepalive
from dashboard.alerts.evaluation.evaluator import Sweeper
from dashboard.alerts.models import Alert
from limbo.diagnosis.core.causes import CauseCode
from limbo.diagnosis.core.model import State
from tests.alerts.world import DEAD_API, unsent
from tests.ui import rows

UNEXPLAINED = {"key": "unknown", "code": CauseCode.UNEXPLAINED, "reason": "of something unknown"}


def test_the_group_wait_gathers_a_burst(world):
    world.configure(unsent("ops"), group_wait="50s")
    incident = world.stick()
    world.wait(seconds=20)
    world.join(incident, rows.bucket("second"))
    assert not world.told()

    world.wait(seconds=30)
    world.join(incident, rows.bucket("late"))
    world.wait(seconds=30)

    assert [message.count for message in world.told()] == [2]


def test_what_clears_within_the_group_wait_leaves_no_trace(world):
    incident = world.stick()
    Sweeper().sweep()
    world.resolve(incident)

    assert not world.told()
    assert not Alert.objects.exists()


def test_an_incident_that_recurs_within_the_resolve_wait_stays_one_alert(world):
    world.configure(unsent("ops"), resolve_wait="50s")
    first = world.fire()
    world.cure(first)
    world.wait(seconds=20)
    second = world.fire()
    assert world.events() == ["firing"]

    world.resolve(second)

    firing, resolved = world.told()
    assert (resolved.event, resolved.token, resolved.incident) == ("resolved", firing.token, first.id)
    assert resolved.url.endswith(f"/{second.id}")
    assert resolved.summary.startswith("prod: Bucket `shop/main` is no longer stuck")


def test_an_incident_that_recurs_later_is_a_new_alert(world):
    world.resolve(world.fire())
    world.fire()

    assert world.events() == ["firing", "resolved", "firing"]
    assert world.told()[0].token != world.told()[2].token


def test_a_warning_turns_critical_once_and_is_repeated(world):
    world.fire()
    for length in ({"minutes": 30}, {"minutes": 5}, {"hours": 3}, {"hours": 1}, {"hours": 1}):
        world.accept()
        world.wait(**length)

    assert [(message.event, message.severity) for message in world.told()] == [
        ("firing", "warning"),
        ("escalated", "critical"),
        ("reminder", "critical"),
    ]


def test_ages_and_deadlines_are_by_the_clusters_clock(world):
    world.set_cluster(clock_offset=3600)
    world.fire()

    assert world.told()[0].severity == "critical"
    assert "for 1 h 26 min" in world.told()[0].summary


def test_reminders_do_not_pile_up_behind_a_dead_receiver(world):
    world.fire()
    for _ in range(4):
        world.wait(hours=5)

    assert world.events() == ["firing", "escalated"]


def test_reminders_can_be_turned_off(world):
    world.configure(unsent("ops"), remind_every=0)
    world.fire()
    for _ in range(3):
        world.accept()
        world.wait(days=1)

    assert world.events() == ["firing", "escalated"]


def test_objects_that_remain_after_the_fix_neither_end_the_alert_nor_open_another(world):
    aftermath = world.rediagnose(world.fire(**DEAD_API), **UNEXPLAINED)
    world.live(minutes=1)
    assert world.events() == ["firing"]

    world.resolve(aftermath)

    assert world.events() == ["firing", "resolved"]
    assert "no longer stuck" in world.told()[1].summary


def test_objects_that_stay_stuck_after_the_fix_are_not_reported_as_resolved(world):
    world.rediagnose(world.fire(**DEAD_API), **UNEXPLAINED)
    world.live(minutes=3)

    assert [(message.event, message.cause) for message in world.told()] == [
        ("firing", "api-unavailable"),
        ("firing", "unexplained"),
        ("closed", "api-unavailable"),
    ]
    assert "it is still stuck for another reason" in world.told()[2].summary
    assert [alert.state for alert in Alert.objects.order_by("id")] == ["closed", "firing"]


def test_a_new_definite_cause_is_sent_without_delay(world):
    world.rediagnose(world.fire(), **DEAD_API)
    world.wait(seconds=10)

    assert world.events() == ["firing", "firing"]


def test_an_alert_resolves_only_when_its_objects_are_deleted(world):
    incident = world.fire()
    world.leave(incident, State.DELETING)
    world.wait(minutes=50)
    assert world.events() == ["firing"]

    world.resolve(incident)

    assert world.events() == ["firing", "resolved"]


def test_a_deletion_that_outlasts_the_wait_closes_the_alert_but_not_the_page(world):
    world.configure(unsent("ops"), unsent("pager", "pagerduty"), unsent("am", "alertmanager"))
    incident = world.fire()
    world.leave(incident, State.DELETING)
    for _ in range(2):
        world.accept()
        world.wait(hours=1)
    world.accept()
    world.wait(minutes=1)
    world.accept()
    retention.prune(rows.ago(days=-1))
    assert (world.events(), world.events("pager")) == (["firing", "closed"], ["firing"])
    assert world.events("am") == ["firing"]
    ((repeated,),) = keepalive.messages("am")
    assert all("it is still being deleted" in message.summary for message in (world.told()[-1], repeated))

    world.resolve(incident)
    world.wait(minutes=5)

    assert (world.events(), world.events("pager")) == (["firing", "closed"], ["firing", "resolved"])
    assert world.events("am")[-1] == "resolved"


def test_a_page_ends_only_after_the_pager_gets_the_alert_that_replaces_it(world):
    world.configure(unsent("ops", "pagerduty"))
    incident = world.fire()
    world.accept()
    world.rediagnose(incident, **DEAD_API)
    world.live(minutes=1)
    assert world.events() == ["firing", "firing"]

    world.accept()
    world.live(minutes=1)

    assert world.events() == ["firing", "firing", "closed"]


def test_objects_that_left_before_a_recurrence_still_count_at_the_end(world):
    world.configure(unsent("ops"), resolve_wait="50s")
    first = world.fire(rows.bucket("a"), rows.bucket("b"))
    world.rediagnose(first, **DEAD_API)
    world.resolve(world.fire(rows.bucket("c")))

    assert world.events() == ["firing", "firing", "closed"]
    assert "2 of them are still stuck" in world.told()[-1].summary
    assert world.told()[-1].details == ("Bucket `shop/a`", "Bucket `shop/b`")


def test_excluding_a_kind_finishes_no_deletion(world):
    world.configure(unsent("ops"), unsent("pager", "pagerduty"))
    world.leave(world.fire(), State.RESOLVED)
    world.live(minutes=1)

    assert (world.events(), world.events("pager")) == (["firing", "closed"], ["firing"])
    assert "it is not confirmed as deleted" in world.told()[1].summary


def test_a_receiver_that_the_routes_have_dropped_gets_no_false_resolved_message(world):
    world.rediagnose(world.fire(), **DEAD_API)
    world.configure(unsent("ops"), routes=[{"receivers": []}])
    world.live(minutes=1)

    assert world.events() == ["firing", "closed"]
    assert world.told()[1].summary.startswith("Ended, but some objects may not be deleted")


@pytest.mark.parametrize("outage", [{"error": "refused"}, {"synced": False}, {"heard": None}])
def test_nothing_resolves_while_the_cluster_is_not_fresh(world, outage):
    incident = world.fire()
    world.cure(incident)
    Sweeper().sweep()
    world.set_cluster(**outage)
    world.live(minutes=2)
    world.set_cluster(error="", synced=True, heard=rows.ago(days=-1))
    Sweeper().sweep()
    assert world.events() == ["firing"]

    world.wait(seconds=10)

    assert world.events() == ["firing", "resolved"]


def test_what_was_fixed_while_limbo_was_down_does_not_escalate_at_its_start(world):
    incident = world.fire()
    world.diagnosed(rows.ago(seconds=0))
    world.wait(hours=9)
    world.diagnosed(rows.ago(seconds=0))
    world.resolve(incident)

    assert world.events() == ["firing", "resolved"]


def test_the_alert_of_a_cluster_that_is_no_longer_watched_is_withdrawn_not_resolved(world):
    world.fire()
    world.accept()
    world.set_cluster(active=False)
    world.wait(days=1)

    assert world.events() == ["firing"]
    assert Alert.objects.get().state == "withdrawn"
