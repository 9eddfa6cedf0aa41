"""Emptying the outbox, into real HTTP servers."""

import logging
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from email.utils import format_datetime

import pytest
from django.db import connection
from django.utils import timezone

from dashboard import runtime
from dashboard.alerts.delivery import sender
from dashboard.alerts.evaluation.digest import send_digests
from dashboard.alerts.evaluation.evaluator import Sweeper
from dashboard.alerts.models import Attempt, Delivery, Outlet, Silence
from dashboard.alerts.receivers import chat, http
from dashboard.alerts.receivers.outcome import Outcome
from limbo.diagnosis.core.model import State
from tests.alerts.listeners import SECRET_PATH, Hook
from tests.support import until
from tests.ui import rows

pytestmark = pytest.mark.django_db(transaction=True)


def receiver(hook, name="ops", type="webhook"):
    url = hook.url.replace("http", "json") if type == "apprise" else hook.url
    return {"name": name, "type": type, "url": url} | ({"routing_key": "s3cr3t" * 5} if type == "pagerduty" else {})


def test_a_receiver_that_is_down_and_then_up_gets_everything_in_order(world, hook):
    world.configure(receiver(hook))
    hook.stop()
    world.resolve(world.fire())
    for _ in range(3):
        world.deliver()
        world.skip(hours=12)
    assert [delivery.tries for delivery in Delivery.objects.order_by("id")] == [3, 0]

    hook.start()
    world.deliver()

    assert [body["status"] for body in hook.bodies] == ["firing", "resolved"]
    assert [attempt.accepted for attempt in Attempt.objects.order_by("id")] == [False, False, False, True, True]


def test_a_retry_has_the_same_key_and_body(world, hook):
    world.configure(receiver(hook))
    hook.answers = [(503, {})]
    world.resolve(world.fire())
    world.deliver()
    world.skip(minutes=1)
    world.deliver()

    first, again, other = ((request.headers["Idempotency-Key"], request.body) for request in hook.requests)
    assert first == again
    assert first[0] != other[0]


def test_retry_after_delays_every_message_for_that_receiver(world, hook):
    world.configure(receiver(hook))
    hook.answers = [(429, {"Retry-After": 600})]
    world.fire(rows.bucket("a"), key="a")
    world.fire(rows.bucket("b"), key="b")
    for minutes, received in ((0, 1), (5, 1), (6, 3)):
        world.skip(minutes=minutes)
        world.deliver()
        assert len(hook.requests) == received


@pytest.mark.parametrize(
    ("header", "wait"), [("7", 7), ("", 0), ("soon", 0), ("-5", 0), ("nan", 0), ("inf", 3600), ("99999999", 3600)]
)
def test_retry_after_is_bounded(header, wait):
    assert Outcome.of_status(429, header).wait == wait


def test_retry_after_may_be_a_date():
    header = format_datetime(timezone.now() + timedelta(minutes=30), usegmt=True)

    assert 1500 < Outcome.of_status(503, header).wait <= 1800


def test_the_backoff_doubles_up_to_a_minute():
    for failures, most in ((1, 1), (2, 2), (5, 16), (7, 60), (5000, 60)):
        assert most * 0.75 <= sender.backoff(failures) <= most


def test_a_message_that_always_fails_does_not_block_other_alerts(world, hook):
    world.configure(receiver(hook))
    hook.answers = [(500, {}), (200, {}), (500, {})]
    world.fire(rows.bucket("a"), key="a")
    world.fire(rows.bucket("b"), key="b")
    world.deliver()
    world.skip(minutes=1)
    world.deliver()

    assert [delivery.state for delivery in Delivery.objects.order_by("id")] == ["pending", "sent"]


def test_a_receiver_that_rejected_the_alert_still_gets_the_final_message(world, hook):
    world.configure(receiver(hook))
    hook.answers = [(400, {})]
    world.resolve(world.fire())
    world.deliver()

    assert [delivery.state for delivery in Delivery.objects.order_by("id")] == ["failed", "sent"]
    assert Outlet.objects.get().failed == 1


def silence(world, *namespaces):
    expires = timezone.now() + timedelta(hours=1)
    Silence.objects.create(cluster=world.cluster, namespaces=list(namespaces), expires=expires)


@pytest.mark.parametrize("state", [State.STUCK, State.LEFTOVER])
def test_a_queued_message_waits_for_a_new_silence_to_end(world, hook, state):
    world.configure(receiver(hook))
    world.fire(state=state)
    send_digests()
    silence(world, "shop")
    world.deliver()
    assert not hook.requests

    world.skip(hours=1)
    world.deliver()

    assert len(hook.requests) == 1


def test_a_queued_message_is_sent_if_only_some_of_its_objects_are_silenced(world, hook):
    world.configure(receiver(hook))
    world.fire(rows.bucket("a", "shop"), rows.bucket("b", None))
    silence(world, "shop")
    world.deliver()

    assert len(hook.requests) == 1


def test_a_held_alert_that_ends_during_the_silence_is_never_sent(world, hook):
    world.configure(receiver(hook))
    incident = world.fire()
    silence(world)
    world.deliver()
    world.resolve(incident)
    world.deliver()

    assert (hook.requests, set(Delivery.objects.values_list("state", flat=True))) == ([], {"dropped"})


def test_a_test_goes_ahead_of_a_backlog_whose_next_attempt_is_shown(world, hook, person):
    world.configure(receiver(hook))
    hook.answers = [(503, {"Retry-After": 630}), (503, {})]
    for name in "ab":
        world.fire(rows.bucket(name), key=name)
    world.deliver()
    olga = person("olga")
    for path in ("receivers", "deliveries", f"deliveries/{Delivery.objects.latest('id').id}"):
        assert re.search("Next attempt due.*in 10 min", olga.get(f"/alerts/{path}").text), path

    olga.post("/alerts/receivers/test", {"receiver": "ops"})
    world.deliver()

    assert [body["status"] for body in hook.bodies] == ["firing", "test"]


def test_a_message_is_given_up_after_four_days(world, hook):
    world.configure(receiver(hook))
    hook.stop()
    world.fire()
    world.skip(days=5)
    world.deliver()

    assert Delivery.objects.get().state == "failed"


def test_the_messages_of_a_removed_receiver_are_dropped_after_a_while(world):
    world.fire()
    world.configure()
    for minutes, state in ((1, "pending"), (10, "dropped")):
        world.skip(minutes=minutes)
        world.deliver()
        assert Delivery.objects.get().state == state


def test_hung_receivers_delay_neither_another_nor_the_caller(world, hook, monkeypatch):
    monkeypatch.setattr(http, "TIMEOUT", 300)
    with Hook() as hung:
        hung.gate.clear()
        world.configure(*(receiver(hung, f"hung-{n}") for n in range(6)), receiver(hook))
        world.fire()

        sender.dispatch()

        until("seven requests", lambda: len(hung.requests) == 6 and hook.requests)
        until("one delivery", Delivery.objects.filter(state="sent").exists)
        assert Delivery.objects.filter(state="pending").count() == 6
    until("the senders' end", lambda: not Outlet.objects.exclude(holder="").exists())


@pytest.mark.parametrize("type", ["webhook", "apprise"])
def test_a_response_that_never_ends_is_timed_out(world, hook, monkeypatch, type):
    world.configure(receiver(hook, type=type))
    incident = world.fire()
    world.deliver()  # which also loads the library, so that the limit is spent on the answer
    monkeypatch.setattr(http, "TIMEOUT", 0.5)
    monkeypatch.setattr(chat, "TIMEOUT", 0.5)
    hook.dripping = True
    world.resolve(incident)
    world.deliver()

    last = Delivery.objects.latest("id")
    assert (last.state, last.outcome) == ("pending", "No response within 0.5 s.")


def test_racing_workers_send_each_message_once(world, hook):
    world.configure(receiver(hook))
    for n in range(5):
        world.stick(rows.bucket(str(n)), key=str(n))

    def sweep(_):
        try:
            Sweeper().sweep()
            sender.dispatch()
        finally:
            connection.close()

    for _ in range(2):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(sweep, range(8)))
        world.skip(seconds=10)
    until("the senders' end", lambda: not Outlet.objects.exclude(holder="").exists())
    world.deliver()

    assert len(hook.requests) == len({body["alert"] for body in hook.bodies}) == 5


def test_a_crash_in_a_backlog_repeats_only_the_message_that_was_being_sent(world, hook, monkeypatch):
    world.configure(receiver(hook))
    world.storm(5)
    post = http.post

    def die_after_the_third(*arguments):
        outcome = post(*arguments)
        if len(hook.requests) == 3:
            raise SystemExit
        return outcome

    monkeypatch.setattr(http, "post", die_after_the_third)
    with pytest.raises(SystemExit):
        sender.Sender.claim(runtime.config().alerts.receivers[0]).run()
    world.skip(seconds=sender.LEASE.total_seconds())
    world.deliver()

    assert [count for _, count in sorted(Counter(body["alert"] for body in hook.bodies).items())] == [1, 1, 2, 1, 1]


def test_each_further_message_of_a_backlog_costs_one_query(world, hook, monkeypatch):
    monkeypatch.setattr(sender, "ROUND_SECONDS", 300)
    world.configure(receiver(hook))

    def queries(alerts):
        world.storm(alerts, prefix=f"{alerts}-")
        claimed, made = sender.Sender.claim(runtime.config().alerts.receivers[0]), []
        with connection.execute_wrapper(lambda execute, *query: made.append(query) or execute(*query)):
            claimed.run()
        return len(made)

    assert queries(12) - queries(2) == 10
    assert len(hook.requests) == Attempt.objects.filter(accepted=True).count() == Outlet.objects.get().sent == 14


def test_a_dead_workers_receiver_is_taken_over_when_its_lease_ends(world, hook):
    world.configure(receiver(hook))
    world.fire()
    Outlet.objects.create(receiver="ops", holder="dead", busy_until=timezone.now() + sender.LEASE)
    world.deliver()
    assert not hook.requests

    world.skip(seconds=sender.LEASE.total_seconds())
    world.deliver()

    assert len(hook.requests) == 1


@pytest.mark.parametrize("type", ["webhook", "apprise", "pagerduty", "alertmanager"])
def test_a_redirect_is_not_followed(world, hook, type):
    world.configure(receiver(hook, type=type))
    hook.answers = [(307, {"Location": f"{hook.base}/elsewhere"})]
    world.fire()
    world.deliver()

    assert len(hook.requests) == 1
    assert "Redirects are not followed" in Attempt.objects.get().outcome


@pytest.mark.parametrize("type", ["webhook", "apprise", "pagerduty", "alertmanager"])
def test_no_address_reaches_a_log_a_row_or_a_page(world, hook, person, caplog, type):
    for name in ("", "apprise", "urllib3", "aiohttp", "dashboard"):
        caplog.set_level(1, name)
    world.configure(receiver(hook, type=type))
    hook.answers = [(404, {}), (302, {"Location": hook.url})]
    world.fire()
    for turn in (hook.stop, hook.start, str, str):
        turn()
        world.deliver()
        world.skip(minutes=1)

    delivery, ada = Delivery.objects.get(), person("ada", "admin")
    assert (delivery.state, delivery.tries) == ("sent", 4)
    assert hook.requests[0].path.startswith(SECRET_PATH)
    paths = ["/alerts/receivers", f"/alerts/deliveries/{delivery.id}", "/api/v1/receivers", "/api/v1/deliveries"]
    pages = [ada.get(path).text for path in [*paths, "/metrics"]]
    assert all("ops" in page for page in pages)
    stored = [repr(list(model.objects.values())) for model in (Delivery, Attempt, Outlet)]
    assert any(record.levelno == logging.WARNING and "Will retry" in record.message for record in caplog.records)
    for text in (caplog.text, *pages, *stored):
        assert "s3cr3t" not in text
        assert f"127.0.0.1:{hook.port}" not in text
