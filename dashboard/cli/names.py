"""Finds the kind and the object that a user names, as kubectl would."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from dashboard.cli.survey import list_records
from dashboard.cli.terminal import UsageError
from watcher.kube.client import Client
from watcher.kube.details import read_metadata
from watcher.kube.discovery import Discovery
from watcher.kube.errors import ApiError, KubeError
from watcher.records import Record, Resource


def split_target(words: Sequence[str]) -> tuple[str, str | None, str]:
    """`KIND/NAME` or `KIND NAME` as kind, namespace and name. NAME may be `NAMESPACE/NAME`, as findings print it."""
    parts = "/".join(words).split("/")
    if len(parts) not in (2, 3) or not all(parts) or len(words) > 2 or (len(words) == 2 and "/" in words[0]):
        raise UsageError(f"{' '.join(words)!r} does not name one object. Write KIND/NAME, like ns/staging or pvc/data.")
    return parts[0], parts[1] if len(parts) == 3 else None, parts[-1]


def kinds_called(discovery: Discovery, word: str) -> list[Resource]:
    """Every kind that a word may mean, the one that kubectl would take first."""
    name, _, qualifier = word.lower().partition(".")
    pool = [each for each in discovery.resources.values() if not qualifier or qualifier in _qualifiers(each)]
    if not pool:  # kubectl lets a group be cut short: sc.storage
        pool = [each for each in discovery.resources.values() if each.group.startswith(qualifier)]
    in_full = [each for each in pool if name in (each.plural, each.kind.lower())]
    return in_full + [each for each in pool if name in each.short_names and each not in in_full]


def resolve_kind(discovery: Discovery, word: str) -> Resource:
    if found := kinds_called(discovery, word):
        return found[0]
    known = {
        spelling: each.name
        for each in reversed(discovery.resources.values())
        for spelling in (each.name, each.plural, each.kind.lower(), *each.short_names)
    }
    near = _closest(word.lower(), known) or _closest(word.lower().partition(".")[0], known)
    fix = _did_you_mean(known[spelling] for spelling in near) or "`kubectl api-resources` lists the kinds."
    if failing := ", ".join(spot.resource for spot in discovery.failures):
        raise UsageError(f"No kind called {word!r} was found, though {failing} could not be asked. {fix}")
    raise UsageError(f"The cluster has no kind called {word!r}. {fix}")


def resolve_object(client: Client, discovery: Discovery, words: Sequence[str], namespace: str) -> Record:
    """The object as it is now."""
    word, own_namespace, name = split_target(words)
    resource, namespace = resolve_kind(discovery, word), own_namespace or namespace
    if "get" not in resource.verbs or "delete" not in resource.verbs:
        raise UsageError(f"The API server does not delete {resource.name}, so none can be stuck. Name another kind.")
    if record := read_metadata(client, resource, namespace, name):
        return record
    place = f" in namespace {namespace}" if resource.namespaced else ""
    others = _alternatives(client, kinds_called(discovery, word), namespace, name)
    fix = _did_you_mean(others) or "It may be gone already; `limbo scan` lists what is stuck."
    raise UsageError(f"There is no {resource.kind} {name!r}{place}. {fix}")


def no_such_namespace(name: str, known: Iterable[str]) -> UsageError:
    fix = _did_you_mean(_closest(name, known)) or "It may be gone already; leave out -n to scan them all."
    return UsageError(f"There is no namespace {name!r}. {fix}")


def _qualifiers(resource: Resource) -> set[str]:
    versions = (resource.version, *resource.other_versions)
    return {resource.group, *(f"{version}.{resource.group}" for version in versions), *versions}


def _alternatives(client: Client, resources: list[Resource], namespace: str, name: str) -> list[str]:
    """The same name in another namespace or group, or else a similar name."""
    spelled: list[tuple[Record, str]] = []
    for resource in resources:
        for record in sorted(_visible(client, resource, namespace), key=lambda each: each.namespace != namespace):
            spelled.append(
                (record, f"{resource.name}/{record.name}" + (f" -n {ns}" if (ns := record.namespace) else ""))
            )
    exact = [text for record, text in spelled if record.name.lower() == name.lower()]
    near = [] if exact else _closest(name, {record.name for record, _ in spelled})
    return exact or [text for similar in near for record, text in spelled if record.name == similar]


def _visible(client: Client, resource: Resource, namespace: str) -> list[Record]:
    with contextlib.suppress(KubeError):
        try:
            return list_records(client, resource)
        except ApiError:
            return list_records(client, resource, namespace)
    return []


def _closest(word: str, choices: Iterable[str]) -> list[str]:
    """Misspellings, or else what it is the beginning of: a pod's name without its random end."""
    choices, word = sorted(choices), word[:253]
    return get_close_matches(word, choices, n=3, cutoff=0.75) or [each for each in choices if each.startswith(word)]


def _did_you_mean(options: Iterable[str]) -> str:
    best = list(dict.fromkeys(options))[:3]
    return f"Did you mean {' or '.join(best)}?" if best else ""
