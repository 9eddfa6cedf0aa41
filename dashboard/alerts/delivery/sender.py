"""Sends the messages in the outbox, with one thread for each receiver that has any.

A slow receiver therefore delays no other receiver, and neither evaluation nor diagnosis.
"""

from __future__ import annotations

import logging
import random
import threading
import time
from collections import Counter
from datetime import datetime, timedelta

from django.db import connection, transaction
from django.db.models import F, Q
from django.utils import timezone

from dashboard import runtime
from dashboard.alerts import receivers
from dashboard.alerts.delivery import keepalive, outbox, screening
from dashboard.alerts.delivery.message import Event
from dashboard.alerts.models import Attempt, Delivery, Outlet, new_token, row_without_id
from dashboard.alerts.receivers import alertmanager, http
from dashboard.alerts.receivers.outcome import Outcome
from dashboard.findings.broadcast import announce
from limbo.config.schema import Receiver
from watcher.store import bulk

log = logging.getLogger(__name__)

# Longer than any one attempt. After a crash, the receiver's messages are delayed by this long.
LEASE = timedelta(seconds=30)
MAX_BACKOFF = 60
# Long enough to cover a receiver that is down over a weekend.
GIVE_UP_AFTER = timedelta(days=4)
# Keep messages for an unknown receiver this long. During a rollout, another process may have it configured.
UNKNOWN_FOR = timedelta(minutes=10)
# A round's messages are read and screened together, and share one HTTP connection. It is short, so that a new silence
# or test does not wait.
ROUND, ROUND_SECONDS = 100, 1


def dispatch() -> list[threading.Thread]:
    """Start a thread for each receiver that has messages ready, and return the threads without waiting."""
    now = timezone.now()
    if not outbox.pending().filter(due__lte=now).exists():
        return []
    known = {receiver.name: receiver for receiver in runtime.config().alerts.receivers}
    busy = Outlet.objects.exclude(_free(now)).values("receiver")
    threads = []
    for name in outbox.ready(now).exclude(receiver__in=busy).order_by().values_list("receiver", flat=True).distinct():
        if name not in known:
            outbox.drop("The receiver is no longer configured.", receiver=name, created__lt=now - UNKNOWN_FOR)
        elif sender := Sender.claim(known[name]):
            threads.append(threading.Thread(target=sender.run, name=f"sender-{name}", daemon=True))
            threads[-1].start()
    return threads


def _free(now: datetime) -> Q:
    """Match the outlets that a sender may claim. A test ends the pause after a failure, but not a lease."""
    tested = outbox.pending().filter(event=Event.TEST).values("receiver")
    return Q(busy_until__lte=now) | Q(holder="", receiver__in=tested)


def backoff(failures: int) -> float:
    return min(2.0 ** min(failures - 1, 10), MAX_BACKOFF) * random.uniform(0.75, 1)


def _is_routine(attempt: Attempt) -> bool:
    return attempt.accepted and attempt.delivery.event == Event.KEEPALIVE and not attempt.delivery.tries


class Sender:
    """Sends to one receiver. A lease ensures that only one sender does so, across all processes."""

    def __init__(self, receiver: Receiver) -> None:
        self.receiver = receiver
        self.token = new_token()
        self.lease = Outlet.objects.filter(receiver=receiver.name, holder=self.token)

    @classmethod
    def claim(cls, receiver: Receiver) -> Sender | None:
        sender, now = cls(receiver), timezone.now()
        Outlet.objects.bulk_create([Outlet(receiver=receiver.name, busy_until=now)], ignore_conflicts=True)
        free = Outlet.objects.filter(_free(now), receiver=receiver.name)
        return sender if free.update(holder=sender.token, busy_until=now + LEASE) else None

    def run(self) -> None:
        try:
            pause = self._send_ready()
            self.lease.update(holder="", busy_until=timezone.now() + timedelta(seconds=pause))
        except Exception:
            log.exception("Sending to %s failed. It resumes when the lease expires.", self.receiver.name)
        finally:
            connection.close()

    def _send_ready(self) -> float:
        """Send until nothing is ready or the receiver fails. Return the seconds to wait before trying it again."""
        interval = receivers.SEND_INTERVAL.get(self.receiver.type, 0)
        pace, size = 0.0, 1 if interval else ROUND
        while ready := list(outbox.ready(timezone.now()).filter(receiver=self.receiver.name)[:size]):
            time.sleep(pace)
            if not self._renew():
                break
            deliveries = screening.sendable(self.receiver, ready)
            if deliveries and (pause := self._send_round(deliveries)):
                return pause
            pace = interval if deliveries else 0
        return 0

    def _renew(self) -> bool:
        return bool(self.lease.update(busy_until=timezone.now() + LEASE))

    def _send_round(self, deliveries: list[Delivery]) -> float:
        """Send until one is not accepted or the time is up, and store the results. Return the seconds to wait."""
        attempts = [Attempt.objects.create(delivery=deliveries[0], at=timezone.now())]
        # Release the database connection, so that receivers that hang do not use up PostgreSQL's.
        connection.close()
        stop_at = time.monotonic() + ROUND_SECONDS
        with http.one_connection():
            outcome = self._attempt(attempts[0])
            for delivery in deliveries[1:]:
                if not outcome.accepted or time.monotonic() > stop_at:
                    break
                # Before the next message is sent, so that a crash repeats at most one.
                self._record_accepted(attempts[-1].delivery, outcome)
                attempts.append(Attempt(delivery=delivery, at=timezone.now()))
                outcome = self._attempt(attempts[-1])
        last, totals = attempts[-1].delivery, Counter(sent=sum(attempt.accepted for attempt in attempts))
        with transaction.atomic():
            attempts[0].save()
            bulk.insert(Attempt, [row_without_id(attempt) for attempt in attempts[1:]])
            if outcome.accepted:
                self._record_accepted(last, outcome)
            else:
                totals["failed" if self._record_failure(last, outcome) else "retried"] = 1
            # Keepalives are sent every minute, and would fill the delivery history.
            Delivery.objects.filter(id__in=[each.delivery_id for each in attempts if _is_routine(each)]).delete()
            failures = self._count(outcome, totals)
        announce("alerts")
        if outcome.accepted:
            return 0
        if failures == 1 or totals["failed"]:
            what = "Gave up on" if totals["failed"] else "Will retry"
            log.warning("%s delivery %d to %s: %s", what, last.id, self.receiver.name, outcome.text)
        return 0 if outcome.final else max(outcome.wait, backoff(failures))

    def _attempt(self, attempt: Attempt) -> Outcome:
        began = time.monotonic()
        outcome = self._send(attempt.delivery)
        attempt.seconds, attempt.accepted, attempt.outcome = time.monotonic() - began, outcome.accepted, outcome.text
        return outcome

    def _send(self, delivery: Delivery) -> Outcome:
        if delivery.event != Event.KEEPALIVE or delivery.alert_id:
            return receivers.send(self.receiver, delivery.message, delivery.token)
        result = Outcome("No alert is left to repeat.", accepted=True)
        for messages in keepalive.messages(self.receiver.name):
            if not self._renew():
                return Outcome.retry("Another process has taken over this receiver.")
            connection.close()
            outcome = receivers.guarded(alertmanager.send_all, self.receiver, messages)
            if not (outcome.accepted or outcome.final):
                return outcome
            # One alert that is always rejected must not make the later ones expire.
            result = result if result.final else outcome
        return result

    def _record_accepted(self, delivery: Delivery, outcome: Outcome) -> None:
        Delivery.objects.filter(id=delivery.id).update(
            state=Delivery.State.SENT, tries=delivery.tries + 1, outcome=outcome.text, finished=timezone.now()
        )

    def _record_failure(self, delivery: Delivery, outcome: Outcome) -> bool:
        """Return True if the delivery is given up."""
        now, tries = timezone.now(), delivery.tries + 1
        final = outcome.final or delivery.event == Event.TEST or now - delivery.created > GIVE_UP_AFTER
        outbox.pending().filter(id=delivery.id).update(
            state=Delivery.State.FAILED if final else Delivery.State.PENDING,
            tries=tries,
            outcome=outcome.text,
            due=now + timedelta(seconds=max(outcome.wait, backoff(tries))),
            finished=now if final else None,
        )
        return final

    def _count(self, last: Outcome, totals: Counter[str]) -> int:
        """Add a round to the receiver's totals, and return how many attempts in a row have failed."""
        outlet = Outlet.objects.filter(receiver=self.receiver.name)
        failures = 0 if last.accepted else 1 if totals["sent"] else F("failures") + 1
        added = {name: F(name) + count for name, count in totals.items()}
        outlet.update(failures=failures, outcome=last.text, tried=timezone.now(), **added)
        return outlet.get().failures
