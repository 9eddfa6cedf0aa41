"""Checks whether Limbo can work in one cluster. It sends only reads and access reviews."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta
from enum import StrEnum
from functools import partial
from typing import NamedTuple

from limbo import kinds
from limbo.config.durations import say_duration
from limbo.config.schema import ClusterConfig
from limbo.diagnosis.remedies.base import remedy_types
from limbo.kube import open_files
from limbo.kube.client import Client
from limbo.kube.credentials import Credentials
from limbo.kube.decode import METADATA_LIST
from limbo.kube.discovery import Discovery, discover
from limbo.kube.errors import ApiError, KubeError
from limbo.kube.versions import in_any_version
from limbo.records import APIResource, read_rules
from limbo.server_version import OLDEST_SUPPORTED, is_before
from limbo.sources.list_all import WORKERS, is_excluded, tracked_resources

TIMEOUT = 20.0
# Ages compare the server's timestamps with the local clock, and the shortest default threshold is two minutes.
MAX_SKEW = timedelta(seconds=30)
CROWDED = 0.8  # of the kinds that can be watched; one more operator can add hundreds
_FORBIDDEN = "forbidden"


class Level(StrEnum):
    OK = "ok"
    NOTE = "note"  # an optional permission is missing
    WARNING = "warning"  # may be intentional, so it does not change the exit code
    BLIND = "blind"
    ERROR = "error"


class Result(NamedTuple):
    level: Level
    message: str
    names: Sequence[str] = ()
    rules: Sequence[str] = ()  # the RBAC rules that would fix it


class Permission(NamedTuple):
    """A cluster-wide RBAC permission. `resource` is written as in a Role's rule, like `deployments/scale`."""

    verb: str
    group: str
    resource: str

    @property
    def name(self) -> str:
        plural, slash, subresource = self.resource.partition("/")
        return f"{plural}.{self.group}".rstrip(".") + slash + subresource


_ACCESS_REVIEW = Permission("create", "authorization.k8s.io", "subjectaccessreviews")
_LOGS = Permission("get", "", "pods/log")
_EVENTS = [Permission("create", "", "events")]
_IMPERSONATION = [Permission("impersonate", "", "users"), Permission("impersonate", "", "groups")]


class ClusterCheck:
    def __init__(self, cluster: ClusterConfig) -> None:
        self.cluster = cluster
        self.server = ""
        self.discovery: Discovery | None = None  # set once discovery succeeds

    def run(self) -> Iterator[Result]:
        try:
            credentials = Credentials.load(self.cluster.kubeconfig, self.cluster.context)
            self.server = credentials.server
            with closing(Client(credentials, timeout=TIMEOUT)) as client:
                self.discovery = discover(client)
                yield from _connection(client)
                yield from self._reading(client, self.discovery)
                if self.cluster.remediation:
                    resources = self._included(tracked_resources(self.discovery))
                    yield from _get_permissions(client, resources)
                    yield from self._writing(resources)
                else:
                    yield Result(Level.OK, "Remediation is off, so no write permissions are needed.")
        except KubeError as error:
            yield Result(Level.ERROR, str(error))

    @property
    def watches(self) -> int:
        return len(self._included(tracked_resources(self.discovery))) if self.discovery else 0

    def _included(self, resources: list[APIResource]) -> list[APIResource]:
        return [resource for resource in resources if not is_excluded(self.cluster.exclude, resource.name)]

    def _reading(self, client: Client, discovery: Discovery) -> Iterator[Result]:
        for spot in discovery.failures:
            if not is_excluded(self.cluster.exclude, f"*.{spot.group}"):
                yield Result(Level.BLIND, f"Cannot discover {spot.resource}: {spot.reason}. Restore its APIService.")
        # Events and Leases are not in the inventory, but diagnosis reads them as evidence.
        evidence = [discovery.resources[kind] for kind in (kinds.EVENT, kinds.LEASE) if kind in discovery.resources]
        everything = [*tracked_resources(discovery), *evidence]
        wanted = self._included(everything)
        if excluded := sorted({resource.name for resource in everything} - {resource.name for resource in wanted}):
            yield Result(Level.OK, "Excluded by the config file:", excluded)
        yield from _listing(client, wanted)
        if _denied(client, [_ACCESS_REVIEW]):
            problem = "Cannot review access, so Limbo cannot detect a controller that lacks RBAC permissions."
            yield Result(Level.BLIND, f"{problem} Grant `create` on {_ACCESS_REVIEW.name}.")
        else:
            yield Result(Level.OK, "Can review controllers' RBAC permissions.")
        if _denied(client, [_LOGS]):
            problem = "Cannot read logs in every namespace, so Limbo may miss an error that a controller only logs."
            yield Result(Level.NOTE, f"{problem} Grant `get` on {_LOGS.name} where controllers run.")
        else:
            yield Result(Level.OK, "Can read controllers' logs.")

    def _writing(self, resources: list[APIResource]) -> Iterator[Result]:
        cluster = self.cluster
        context = cluster.write_context or (None if cluster.write_kubeconfig else cluster.context)
        try:
            credentials = Credentials.load(cluster.write_kubeconfig or cluster.kubeconfig, context)
            if credentials.server != self.server:
                problem = f"Remedies would be sent to {credentials.server}, but the cluster is read at {self.server}."
                yield Result(Level.WARNING, f"{problem} Check write_kubeconfig and write_context.")
            with closing(Client(credentials, timeout=TIMEOUT)) as client:
                if cluster.impersonate:
                    yield _impersonation(client)
                else:
                    yield from _remedies(client, resources)
                if _denied(client, _EVENTS):
                    yield Result(Level.WARNING, "Remedies will not record Events. Grant the writer `create` on events.")
        except KubeError as error:
            yield Result(Level.ERROR, f"The credentials for remedies do not work. {error}")


def check_open_files(watches: int, clusters: int) -> Result:
    """Compare the kinds of all clusters with this process's limit, which a server started in the same way shares."""
    allowed = open_files.watches_allowed(clusters)
    room = f"The limit of {open_files.limit():,} open files lets one process watch {allowed:,} kinds"
    if watches > allowed:
        return Result(Level.BLIND, f"{room}, but there are {watches:,}. {open_files.FIX}")
    if watches > allowed * CROWDED:
        return Result(Level.WARNING, f"{room}, and there are already {watches:,}. {open_files.FIX}")
    return Result(Level.OK, f"{room}, and there are {watches:,}.")


def _connection(client: Client) -> Iterator[Result]:
    yield Result(Level.OK, f"Reached {client.credentials.server} as {_identity(client)}.")
    if (skew := abs(client.clock_skew())) > MAX_SKEW:
        yield Result(Level.WARNING, f"The server's clock and ours are {say_duration(skew)} apart. Synchronise them.")
    if is_before(version := client.server_version(), OLDEST_SUPPORTED):
        oldest = ".".join(map(str, OLDEST_SUPPORTED))
        yield Result(Level.WARNING, f"Kubernetes {version} is older than {oldest}, so some diagnoses may be wrong.")


def _identity(client: Client) -> str:
    try:
        review = client.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", body={})
    except ApiError:  # older clusters do not serve it
        review = {}
    return review.get("status", {}).get("userInfo", {}).get("username") or f"context {client.credentials.name}"


def _listing(client: Client, wanted: list[APIResource]) -> Iterator[Result]:
    with ThreadPoolExecutor(WORKERS) as pool:
        problems = dict(zip(wanted, pool.map(partial(_try_listing, client), wanted), strict=True))
    listed = [resource for resource in wanted if not problems[resource]]
    watched = [resource for resource in listed if resource.group_kind != kinds.LEASE and "watch" in resource.verbs]
    unwatched = _denied(client, [Permission("watch", resource.group, resource.plural) for resource in watched])
    if count := len(listed) - len(unwatched):
        yield Result(
            Level.OK, f"Can list and watch {'all' if count == len(wanted) else f'{count} of'} {len(wanted)} kinds."
        )
    fix = "in a ClusterRole, or name them under `exclude` in the config file"
    if forbidden := sorted(resource.name for resource in wanted if problems[resource] == _FORBIDDEN):
        level = Level.BLIND if listed else Level.ERROR
        yield Result(
            level, f"Forbidden to list these. Grant `list` and `watch` {fix}:", forbidden, read_rules(forbidden)
        )
    if unwatched:
        yield Result(
            Level.BLIND, f"Can list these, but not watch them. Grant `watch` {fix}:", unwatched, read_rules(unwatched)
        )
    for resource, problem in problems.items():
        if problem not in ("", _FORBIDDEN):
            yield Result(Level.BLIND, f"Cannot list {resource.name}: {problem}")


def _try_listing(client: Client, resource: APIResource) -> str:
    """Return why the kind cannot be listed, or "". Only a real request detects a failing conversion webhook."""

    def read(served: APIResource, retry_for: float) -> bytes:
        return client.send("GET", served.path(), query={"limit": 1}, accept=METADATA_LIST, retry_for=retry_for)

    try:
        in_any_version(resource, read)
    except KubeError as error:
        status = error.status if isinstance(error, ApiError) else None
        if status in (None, 401):
            client.send("GET", "/api")  # raises if the problem affects the entire cluster
        return _FORBIDDEN if status == 403 else str(error)
    return ""


def _get_permissions(client: Client, resources: list[APIResource]) -> Iterator[Result]:
    if denied := _denied(client, [Permission("get", resource.group, resource.plural) for resource in resources]):
        yield Result(Level.WARNING, "A remedy first reads its object again. Grant the reader `get` on these:", denied)


def _impersonation(client: Client) -> Result:
    if denied := _denied(client, _IMPERSONATION):
        problem = "Cannot impersonate every user, so remedies fail for users that no RBAC rule names."
        return Result(Level.WARNING, f"{problem} Grant `impersonate` on:", denied)
    return Result(Level.OK, f"{_identity(client)} can impersonate users, so remedies use each user's permissions.")


def _remedies(client: Client, resources: list[APIResource]) -> Iterator[Result]:
    needs: dict[tuple[str, str], list[Permission]] = {}
    for action, remedy_type in remedy_types().items():
        for verb, group, resource in remedy_type.permissions:
            every_kind = [Permission(verb, kind.group, kind.plural) for kind in resources if verb in kind.verbs]
            needs.setdefault((action, verb), []).extend(
                every_kind if resource == "*" else [Permission(verb, group, resource)]
            )
    denied = {need: _denied(client, wanted) for need, wanted in needs.items()}
    who = _identity(client)
    if all(len(denied[need]) == len(wanted) for need, wanted in needs.items()):
        fix = "Grant it `patch` and `delete`, set write_context, or turn remediation off."
        yield Result(Level.ERROR, f"Remediation is on, but {who} has no cluster-wide write permissions. {fix}")
        return
    if not any(denied.values()):
        yield Result(Level.OK, f"{who} can apply every remedy.")
    for (action, verb), names in denied.items():
        if names:
            yield Result(Level.WARNING, f"{who} needs `{verb}` on these, for the remedy `{action}`:", names)


def _denied(client: Client, permissions: Sequence[Permission]) -> list[str]:
    """Return the names of the permissions that the client does not have."""

    def name_if_denied(permission: Permission) -> str | None:
        resource, _, subresource = permission.resource.partition("/")
        attributes = permission._asdict() | {"resource": resource, "subresource": subresource}
        body = {"spec": {"resourceAttributes": attributes}}
        review = client.request("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", body=body)
        return None if review.get("status", {}).get("allowed") else permission.name

    with ThreadPoolExecutor(WORKERS) as pool:
        return sorted(filter(None, pool.map(name_if_denied, permissions)))
