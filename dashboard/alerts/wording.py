"""The sentences of an alert, for someone woken at 3 a.m."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from datetime import timedelta

from dashboard.alerts.members import Member
from dashboard.config.durations import say_duration
from dashboard.diagnosis import words

EXAMPLES = 5


def counted(count: int, kind: str) -> str:
    """`40 namespaces`, `1 pod`, `2 NetworkPolicies`."""
    return words.counted(count, kind.lower() if kind[1:].islower() else kind)


def subject(members: Sequence[Member]) -> str:
    """The outermost kind comes first, for that is what somebody is waiting for."""
    if len(members) == 1:
        return members[0].title
    kinds = list(Counter(member.kind for member in members).items())
    if len(kinds) > 3:
        kinds[2:] = [("other object", sum(count for _, count in kinds[2:]))]
    return words.listed([counted(count, kind) for kind, count in kinds])


def blocked(cluster: str, members: Sequence[Member], age: timedelta, reason: str) -> str:
    verb = "has" if len(members) == 1 else "have"
    return f"{cluster}: {subject(members)} {verb} been blocked for {say_duration(age)} because {reason.rstrip('.')}."


def unblocked(cluster: str, members: Sequence[Member], age: timedelta, reason: str) -> str:
    """A cause can end and leave its objects stuck on another, which must not read as if all were well."""
    one, stuck = len(members) == 1, sum(member.state == "stuck" for member in members)
    after = f"after {say_duration(age)}"
    if not stuck:
        news = f"{subject(members)} {'is' if one else 'are'} no longer blocked, {after}."
    else:
        still = "it is" if one else f"{stuck:,} of them {'is' if stuck == 1 else 'are'}"
        news = f"one thing that blocked {subject(members)} ended {after}, but {still} still stuck for another reason."
    return f"{cluster}: {news} The alert was: {reason.rstrip('.')}."


def some(lines: Sequence[str], most: int = EXAMPLES) -> tuple[str, ...]:
    return (*lines[:most], f"and {len(lines) - most:,} more") if len(lines) > most + 1 else tuple(lines)
