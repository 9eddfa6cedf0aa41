"""Sends alerts to Alertmanager's v2 API."""

from __future__ import annotations

from datetime import timedelta
from urllib.parse import urlsplit

import msgspec
from django.utils import timezone

from dashboard.alerts.delivery.message import ENDS, Event, Message
from dashboard.alerts.receivers import http
from dashboard.alerts.receivers.outcome import Outcome
from dashboard.alerts.receivers.text import escape_markup
from limbo.config.schema import Receiver
from limbo.diagnosis.core.serialize import timestamp
from limbo.records import Json

# Alertmanager keeps alerts only in memory, so they must be repeated in case it restarts.
KEEPALIVE = timedelta(minutes=1)
# Alertmanager resolves an alert that is not repeated for this long, so this must outlast an outage of Limbo.
VALID_FOR = timedelta(hours=1)
_PATH = "/api/v2/alerts"
_NAMES = {
    "stale-cluster": "LimboClusterStale",
    "blind-spot": "LimboBlindSpot",
    "database-unwritable": "LimboDatabaseUnwritable",
    "test": "LimboTest",
}


def send(receiver: Receiver, message: Message, idempotency_key: str) -> Outcome:
    return send_all(receiver, [message])


def send_all(receiver: Receiver, messages: list[Message]) -> Outcome:
    base = urlsplit(receiver.url)
    url = base._replace(path=base.path.rstrip("/").removesuffix(_PATH) + _PATH).geturl()
    alerts = [alert for message in messages for alert in _alerts(message)]
    return http.post(url, msgspec.json.encode(alerts), receiver.headers)


def _alerts(message: Message) -> list[Json]:
    valid_for = timedelta(minutes=5) if message.event is Event.TEST else VALID_FOR
    ends = message.at if message.event in ENDS else timezone.now() + valid_for
    labels = {
        "alertname": _NAMES.get(message.cause, "LimboDeletionStuck"),
        "cluster": message.cluster,
        "cause": message.cause,
        "limbo_alert": message.token,
        **message.labels,
    }
    # Alertmanager treats a new severity as a new alert. Keep both, because ending the warning would send a false
    # "resolved".
    return [
        {
            "labels": {name: value for name, value in {**labels, "severity": severity}.items() if value},
            "annotations": {
                "summary": escape_markup(message.text),
                "description": "\n".join(escape_markup(line) for line in message.details),
            },
            # `since` comes from the cluster's clock, and Alertmanager rejects an alert that ends before it starts.
            "startsAt": timestamp(min(message.since, message.at)),
            "endsAt": timestamp(ends),
            "generatorURL": message.url,
        }
        for severity in message.severities or (message.severity,)
    ]
