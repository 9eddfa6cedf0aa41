"""Finds mistakes that types do not catch: duplicate names, unknown references and patterns that can never match."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from datetime import timedelta

from limbo.config.convert import Source
from limbo.config.errors import Key, quote, suggest
from limbo.config.patterns import matches
from limbo.config.schema import FLOOD_LIMITED, ClusterConfig, Config, Receiver, Retention, Section, Team
from limbo.config.sizes import parse_size

Mistakes = Iterator[tuple[Key, str]]

_PATTERN_KEYS = (
    "clusters",
    "namespaces",
    "kinds",
    "finalizers",
    "exclude",
    "controllers",
    "causes",
    "contexts",
    "files",
)


def validate(config: Config, source: Source, causes: Collection[str] = ()) -> None:
    for mistakes in (
        _names(config),
        _patterns(config),
        _empty_lists(config, source),
        _labels(config),
        _routes(config, causes),
        _flood_limits(config, source),
        _values(config),
    ):
        for key, problem in mistakes:
            raise source.error(key, problem)


def _entries(config: Config) -> Iterator[tuple[Key, Section]]:
    """Yield each entry of each list in the file, with its key."""
    lists: dict[Key, Sequence[Section]] = {
        **{
            (name,): getattr(config, name) for name in ("clusters", "cluster_sources", "thresholds", "teams", "catalog")
        },
        **{("alerts", name): getattr(config.alerts, name) for name in ("receivers", "routes", "data_loss")},
    }
    return (((*key, n), entry) for key, entries in lists.items() for n, entry in enumerate(entries))


def _names(config: Config) -> Mistakes:
    seen = set()
    for key, entry in _entries(config):
        if isinstance(entry, ClusterConfig | Team | Receiver):
            if not 0 < len(entry.name) <= 100 or not entry.name.isprintable():
                yield (*key, "name"), "must be 1 to 100 characters on one line. Choose another."
            if (type(entry), entry.name) in seen:
                yield (*key, "name"), f"{quote(entry.name, 'this name')} is used twice. Rename one."
            seen.add((type(entry), entry.name))


def pattern_lists(config: Config) -> Iterator[tuple[Key, tuple[str, ...]]]:
    yield ("exclude",), config.exclude
    yield ("remediation", "protected_namespaces"), config.remediation.protected_namespaces
    for key, entry in _entries(config):
        for name in _PATTERN_KEYS:
            yield (*key, name), getattr(entry, name, ())


def _patterns(config: Config) -> Mistakes:
    for key, patterns in pattern_lists(config):
        for n, pattern in enumerate(patterns):
            if problem := _pattern_problem(pattern, str(key[-1])):
                yield (*key, n), problem
    for n, entry in enumerate(config.catalog):
        if problem := _pattern_problem(entry.finalizer, "finalizer"):
            yield ("catalog", n, "finalizer"), problem


def _pattern_problem(pattern: str, name: str) -> str | None:
    if not 0 < len(pattern) <= 320:  # a qualified name has at most 317 characters
        return "must be 1 to 320 characters. Write a name or a glob."
    if name in ("clusters", "contexts", "files"):
        return None  # these names can contain any character
    if re.search(r"[\s,;]", pattern):
        several = "Give each its own entry." if name == "finalizer" else "Write several as a list: [a, b]."
        return f"{quote(pattern)} is not one name or glob. {several}"
    if re.search(r"[$|(){}\\+]|^\^", pattern):
        return f"{quote(pattern)} looks like a regular expression. Use globs, like team-*."
    if name.endswith("namespaces") and not re.fullmatch(r"(?!!)[a-z0-9*?\[\]!-]+", pattern):
        return f"{quote(pattern)} cannot match a namespace. Use lower-case letters, digits, '-' and globs, like team-*."
    return None


def _empty_lists(config: Config, source: Source) -> Mistakes:
    for n, entry in enumerate(config.cluster_sources):
        for name in ("contexts", "files"):
            if ("cluster_sources", n, name) in source.lines and not getattr(entry, name):
                yield ("cluster_sources", n, name), f"is empty. List some, or remove the key to watch all {name}."
    for n, team in enumerate(config.teams):
        for name in ("clusters", "namespaces"):
            # A template that renders an empty list must not give the team more access.
            if ("teams", n, name) in source.lines and not getattr(team, name):
                yield ("teams", n, name), f"is empty. List some, or remove the key to give the team all {name}."
        if ("teams", n, "namespace_labels") in source.lines and not team.namespace_labels:
            yield ("teams", n, "namespace_labels"), "is empty. Name a label, or remove the key."


def _labels(config: Config) -> Mistakes:
    for n, team in enumerate(config.teams):
        for label, pattern in team.namespace_labels.items():
            key = ("teams", n, "namespace_labels", label)
            if not re.fullmatch(r"([a-z0-9.-]+/)?[\w.-]+", label, re.ASCII):
                yield key, f"{quote(label, 'this')} is not a label's name. Write it like `example.com/team: payments`."
            if not re.fullmatch(r"(?!!)[\w.*?\[\]!-]*", pattern, re.ASCII):
                yield key, f"{quote(pattern)} cannot match a label's value. Write one value or glob, like team-*."


def _routes(config: Config, causes: Collection[str]) -> Mistakes:
    receivers = [receiver.name for receiver in config.alerts.receivers]
    teams = [team.name for team in config.teams]
    for n, route in enumerate(config.alerts.routes):
        for m, name in enumerate(route.receivers):
            if name not in receivers:
                fix = suggest(name, receivers) if receivers else "Define it under alerts.receivers."
                yield ("alerts", "routes", n, "receivers", m), f"no receiver is called {quote(name, 'that')}. {fix}"
        for m, name in enumerate(route.causes):
            if causes and not any(matches((name,), cause) for cause in causes):
                yield (
                    ("alerts", "routes", n, "causes", m),
                    f"{quote(name, 'this')} is no cause. {suggest(name, causes)}",
                )
        for m, name in enumerate(route.teams):
            if name not in teams and not any(matches((name,), team) for team in teams):
                fix = suggest(name, teams) if teams else "Define it under teams."
                yield ("alerts", "routes", n, "teams", m), f"no team is called {quote(name, 'that')}. {fix}"


def _flood_limits(config: Config, source: Source) -> Mistakes:
    for n, receiver in enumerate(config.alerts.receivers):
        key = ("alerts", "receivers", n)
        for name in ("flood_limit", "flood_window"):
            if receiver.type not in FLOOD_LIMITED and (*key, name) in source.lines:
                yield (*key, name), f"is not for `type: {receiver.type}`, which gets every alert. Remove it."
        if not timedelta(minutes=1) <= receiver.flood_window <= timedelta(days=1):
            yield (*key, "flood_window"), "must be 1 minute to 1 day (a bare number is seconds). Write it like 10m."


def _values(config: Config) -> Mistakes:
    for n, rule in enumerate(config.thresholds):
        if rule.critical is not None and rule.critical < rule.warning:
            yield ("thresholds", n, "critical"), "is shorter than warning. Make it at least as long."
    for n, entry in enumerate(config.catalog):
        if entry.workload and not re.fullmatch(r"[a-z0-9-]+/[a-z0-9.-]+", entry.workload):
            yield ("catalog", n, "workload"), f"{quote(entry.workload)} is not a workload. Write NAMESPACE/NAME."
    for name in ("history", "alerts", "backups"):
        # `history: 30` is probably meant as days. As seconds, it would erase the history within a minute.
        if (kept := getattr(config.retention, name)) is not None and kept < timedelta(hours=1):
            yield ("retention", name), "is under an hour (a bare number is seconds). Give a unit, like 30d."
    try:
        if (size := config.retention.history_size) != Retention().history_size and parse_size(size) < 10**6:
            yield ("retention", "history_size"), "is under 1MB (a bare number is bytes). Give a unit, like 2Gi."
    except ValueError as error:
        yield ("retention", "history_size"), str(error)
