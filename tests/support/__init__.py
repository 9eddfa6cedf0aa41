"""What the tests, the drills and the benchmarks share."""

import secrets
import string

from dashboard.sandbox.kube import until

__all__ = ["unique", "until"]


def unique(word=""):
    """A name that no other test on the shared control plane has, valid for any object or API group."""
    tail = "".join(secrets.choice(string.ascii_lowercase) for _ in range(6))
    return f"{word}-{tail}" if word else tail
