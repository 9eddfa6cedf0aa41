"""Sends messages to Slack, Teams, e-mail and other services, through Apprise."""

from __future__ import annotations

import logging
import re
import threading
from concurrent.futures import Future

from dashboard.alerts.delivery.message import CRITICAL, FLOOD_CAUSE, Event, Message
from dashboard.alerts.receivers.outcome import Outcome
from dashboard.alerts.receivers.text import clip, escape_markup
from limbo.config.schema import Receiver

TIMEOUT = 20
# Slack allows 150 characters in a header and 3,000 in a text object. Discord allows 2,000 in a message.
MAX_TITLE = 150
MAX_BODY = 1800
# Apprise does not expose Retry-After, so wait this many seconds after a 429.
THROTTLED_WAIT = "60"
_LIBRARIES = ("apprise", "urllib3", "requests", "requests_oauthlib", "oauthlib")
_STATUS = re.compile(r"\berror=(\d{3})\b")


class UrlLogFilter(logging.Filter):
    """Drops the libraries' log records on a sending thread, because they contain URLs. Keeps the HTTP status."""

    def __init__(self) -> None:
        super().__init__()
        self.statuses: dict[threading.Thread, int] = {}

    def install(self) -> None:
        for name in list(logging.root.manager.loggerDict):
            if name.partition(".")[0] in _LIBRARIES:
                logging.getLogger(name).addFilter(self)

    def filter(self, record: logging.LogRecord) -> bool:
        thread = threading.current_thread()
        if thread not in self.statuses:
            return True
        if record.levelno >= logging.WARNING and (found := _STATUS.search(record.getMessage())):
            self.statuses[thread] = int(found[1])
        return False


_url_filter = UrlLogFilter()


def title(message: Message) -> str:
    state = {
        Event.FIRING: message.severity.capitalize(),
        Event.FLOOD: message.severity.capitalize(),
        Event.ESCALATED: "Now critical",
        Event.CLOSED: "Closed, cluster replaced" if message.replaced else "Closed, not finished",
        Event.REMINDER: "Still critical" if message.severity == CRITICAL else "Reminder",
    }.get(message.event, message.event.capitalize())
    about = f"{message.cause} in {message.cluster or 'Limbo'}"
    about = "too many alerts to send one by one" if message.cause == FLOOD_CAUSE else about
    about = "Limbo can reach this receiver" if message.event is Event.TEST else about
    return clip(escape_markup(f"{state}: {about}"), MAX_TITLE)


def body(message: Message) -> str:
    lines = [escape_markup(message.text), *(f"• {escape_markup(line)}" for line in message.details)]
    return clip("\n".join(lines), MAX_BODY - len(message.url) - 1) + f"\n{message.url}"


def send(receiver: Receiver, message: Message, idempotency_key: str) -> Outcome:
    """Send on a new thread, with a timeout. Apprise's own timeout uses a small pool that slow receivers could fill."""
    result: Future[Outcome] = Future()

    def run() -> None:
        _url_filter.statuses[thread] = 0
        try:
            result.set_result(_notify(receiver, message))
        except Exception as error:
            result.set_exception(error)
        finally:
            del _url_filter.statuses[thread]

    thread = threading.Thread(target=run, name="apprise", daemon=True)
    thread.start()
    try:
        return result.result(TIMEOUT)
    except TimeoutError:
        return Outcome.retry(f"No response within {TIMEOUT:g} s.")


def _notify(receiver: Receiver, message: Message) -> Outcome:
    from apprise import Apprise, AppriseAsset, NotifyFormat, NotifyType

    asset = AppriseAsset(
        app_id="Limbo",
        app_desc="Limbo",
        app_url=message.url,
        image_url_mask="",
        image_url_logo="",
        http_redirects=False,
    )
    _url_filter.install()
    service = Apprise.instantiate(receiver.url, asset=asset)
    if service is None:
        return Outcome.retry("Apprise does not recognize the receiver's URL. Check it against Apprise's documentation.")
    # Install again, because the plugin may have imported more libraries.
    _url_filter.install()
    service.redirects = False
    urgent = NotifyType.FAILURE if message.severity == CRITICAL else NotifyType.WARNING
    informational = dict.fromkeys((Event.CLOSED, Event.DIGEST, Event.TEST), NotifyType.INFO)
    notify_type = (informational | {Event.RESOLVED: NotifyType.SUCCESS}).get(message.event, urgent)
    if service.notify(body=body(message), title=title(message), notify_type=notify_type, body_format=NotifyFormat.TEXT):
        return Outcome(f"{service.service_name} accepted the message.", accepted=True)
    status = _url_filter.statuses[threading.current_thread()]
    if status >= 300:
        return Outcome.of_status(status, THROTTLED_WAIT if status == 429 else "")
    return Outcome.retry(f"{service.service_name} could not be reached, or rejected the message.")
