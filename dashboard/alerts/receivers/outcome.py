"""How an attempt ended."""

from __future__ import annotations

from datetime import UTC
from email.utils import parsedate_to_datetime
from http import HTTPStatus

from django.utils import timezone
from msgspec import Struct

# A receiver that asks for more is asked again after this many seconds.
LONGEST_WAIT = 3600
# The message itself is at fault. Anything else may pass, or be put right in the config file.
_FINAL = (400, 413, 422)
_HINTS = {401: "Check its credentials.", 403: "Check its credentials.", 404: "Check its URL.", 410: "Check its URL."}
_PHRASES = {status.value: status.phrase for status in HTTPStatus}


class Outcome(Struct, frozen=True):
    text: str
    accepted: bool = False
    final: bool = False  # trying again cannot help
    wait: float = 0  # seconds, as the receiver asked

    @classmethod
    def retry(cls, text: str) -> Outcome:
        return cls(text)

    @classmethod
    def of_status(cls, status: int, retry_after: str = "") -> Outcome:
        hint = "Redirects are not followed: give the final URL." if 300 <= status < 400 else _HINTS.get(status, "")
        name = f"{status} {_PHRASES.get(status, '')}".strip()
        return cls(f"HTTP {name}. {hint}".strip(), 200 <= status < 300, status in _FINAL, _seconds(retry_after))


def _seconds(retry_after: str) -> float:
    """The header is a number of seconds, or a date."""
    try:
        seconds = float(retry_after)
    except ValueError:
        try:
            moment = parsedate_to_datetime(retry_after)
        except (ValueError, OverflowError):
            return 0
        seconds = (moment.replace(tzinfo=moment.tzinfo or UTC) - timezone.now()).total_seconds()
    return min(seconds, LONGEST_WAIT) if seconds > 0 else 0
