"""Sends messages, with one module for each type of receiver. Nothing here logs or returns a URL or a secret."""

from __future__ import annotations

from collections.abc import Callable

from dashboard.alerts.delivery.message import Message
from dashboard.alerts.receivers import alertmanager, chat, pagerduty, webhook
from dashboard.alerts.receivers.outcome import Outcome
from limbo.config.schema import Receiver

_SENDERS = {
    "webhook": webhook.send,
    "apprise": chat.send,
    "pagerduty": pagerduty.send,
    "alertmanager": alertmanager.send,
}
# These receivers page people, so they get no digest.
PAGERS = ("pagerduty", "alertmanager")
# Seconds between messages. Slack allows one a second, and PagerDuty throttles bursts.
SEND_INTERVAL = {"apprise": 1.0, "pagerduty": 0.5}


def send(receiver: Receiver, message: Message, idempotency_key: str) -> Outcome:
    return guarded(_SENDERS[receiver.type], receiver, message, idempotency_key)


def guarded(sender: Callable[..., Outcome], *arguments: object) -> Outcome:
    try:
        return sender(*arguments)
    except Exception as error:
        # Report only the class, because a library's error message often contains the URL.
        return Outcome.retry(f"Sending failed ({type(error).__name__}). Check the receiver's settings.")
