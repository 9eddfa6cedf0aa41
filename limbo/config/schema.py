"""The sections and keys of the config file. The class docstrings become the descriptions in the JSON Schema."""

from __future__ import annotations

from datetime import timedelta
from typing import Literal

from msgspec import Struct, field

Risk = Literal["low", "medium", "high"]
Severity = Literal["warning", "critical"]

# The types of receiver that people read. Programs get every alert, and do their own grouping.
FLOOD_LIMITED = ("apprise", "pagerduty")

INTERNAL_FIELD = "stated"  # set by the loader; not a key in the file


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A part of the config file. Patterns are shell globs. An empty selector, such as `clusters`, selects all."""


class ClusterConfig(Section, frozen=True, kw_only=True):
    """A cluster to watch, and how to reach it."""

    name: str
    kubeconfig: str | None = None
    context: str | None = None
    exclude: tuple[str, ...] = ()  # patterns of resources that are not read: `secrets`, `*.example.com`
    remediation: bool | None = None  # None means that --remediation decides
    write_kubeconfig: str | None = None
    write_context: str | None = None
    impersonate: bool = False


class ClusterSource(Section, frozen=True, kw_only=True):
    """A kubeconfig, or a folder of them, whose clusters are watched as they come and go."""

    kubeconfig: str | None = None
    contexts: tuple[str, ...] = ()  # empty means every context of a file, and one cluster for each file of a folder
    files: tuple[str, ...] = ()  # patterns of paths inside the folder
    exclude: tuple[str, ...] = ()
    remediation: bool | None = None
    impersonate: bool = False


class ThresholdRule(Section, frozen=True, kw_only=True):
    """How long matching objects may be Terminating. The first rule that matches is used."""

    warning: timedelta
    critical: timedelta | None = None
    clusters: tuple[str, ...] = ()
    namespaces: tuple[str, ...] = ()
    kinds: tuple[str, ...] = ()
    finalizers: tuple[str, ...] = ()


class Team(Section, frozen=True, kw_only=True):
    """A group of users, and the clusters and namespaces that they can see."""

    name: str
    clusters: tuple[str, ...] = ()
    namespaces: tuple[str, ...] = ()  # empty means the whole cluster, including cluster-scoped objects
    namespace_labels: dict[str, str] = {}  # a pattern for each label's value; limits the team as `namespaces` does
    users: tuple[str, ...] = ()  # if this and `groups` are empty, the team has no members
    groups: tuple[str, ...] = ()


class Receiver(Section, frozen=True, kw_only=True):
    """A destination for alerts. Its URL, keys and headers may use ${VARIABLES}."""

    name: str
    type: Literal["webhook", "apprise", "pagerduty", "alertmanager"]
    url: str = ""
    secret: str = ""  # the webhook's signing key
    routing_key: str = ""
    headers: dict[str, str] = {}
    flood_limit: int = 10  # new alerts of each severity in one window; 0 means no limit
    flood_window: timedelta = timedelta(minutes=10)

    def __repr__(self) -> str:
        return f"Receiver({self.name!r})"

    def __rich_repr__(self) -> list[tuple[str, str]]:
        # msgspec's default would show every field, including secrets, in Rich's tracebacks.
        return [("name", self.name)]


class Route(Section, frozen=True, kw_only=True):
    """Which alerts go to which receivers."""

    receivers: tuple[str, ...]
    clusters: tuple[str, ...] = ()
    namespaces: tuple[str, ...] = ()
    labels: dict[str, str] = {}
    teams: tuple[str, ...] = ()
    causes: tuple[str, ...] = ()
    kinds: tuple[str, ...] = ()
    finalizers: tuple[str, ...] = ()  # those that the cause blocks
    severities: tuple[Severity, ...] = ()
    keep_matching: bool = field(default=False, name="continue")


class DataLossRule(Section, frozen=True, kw_only=True):
    """Claims that raise a critical alert at once, if they are deleted while mounted and would lose their data."""

    clusters: tuple[str, ...] = ()
    namespaces: tuple[str, ...] = ()
    labels: dict[str, str] = {}  # of the claim, or else of its namespace


class Alerts(Section, frozen=True, kw_only=True):
    """Where alerts go, and when."""

    receivers: tuple[Receiver, ...] = ()
    routes: tuple[Route, ...] = ()  # empty means that every alert goes to every receiver
    data_loss: tuple[DataLossRule, ...] = ()
    group_wait: timedelta = timedelta(seconds=10)
    resolve_wait: timedelta = timedelta(seconds=10)
    remind_every: timedelta = timedelta(hours=4)
    digest_every: timedelta = timedelta(days=1)
    blind_after: timedelta = timedelta(minutes=5)


class Remediation(Section, frozen=True, kw_only=True):
    """Limits on remedies, in the clusters that allow them."""

    protected_namespaces: tuple[str, ...] = ()  # besides kube-system
    writes_per_second: float = 5


class CatalogEntry(Section, frozen=True, kw_only=True):
    """Describes a finalizer: which controller removes it, and what cleanup it does."""

    finalizer: str  # a pattern
    groups: tuple[str, ...] = ()  # patterns of API groups, for a finalizer name that several controllers use
    kinds: tuple[str, ...] = ()
    owner: str = ""
    guards: str = ""
    abandons: str = ""
    risk: Risk = "high"
    source: str = ""
    checked: bool = False
    runs: Literal["workload", "control-plane", "outside", "shared", "same-namespace"] = "workload"
    controllers: tuple[str, ...] = ()  # patterns of the controller's usual workload names
    images: tuple[str, ...] = ()  # patterns of the images, without a tag, that only the controller runs
    siblings: tuple[str, ...] = ()  # patterns of the names of the product's other workloads
    controllers_checked: bool = False  # no other workload can be the controller; otherwise `controllers` is a hint
    workload: str = ""  # NAMESPACE/NAME of the controller; overrides attribution
    stated: frozenset[str] | None = None  # the keys set in the config file; the others are inherited


class Retention(Section, frozen=True, kw_only=True):
    """How long records are kept, and how much space history may use."""

    history: timedelta = timedelta(days=30)
    history_size: str = "2Gi"
    alerts: timedelta = timedelta(days=90)
    backups: timedelta | None = None  # None keeps them


class Config(Section, frozen=True, kw_only=True):
    """Limbo's config file. Every key is optional."""

    clusters: tuple[ClusterConfig, ...] = ()
    cluster_sources: tuple[ClusterSource, ...] = ()
    exclude: tuple[str, ...] = ()  # in every cluster
    stuck_after: timedelta | None = None  # --stuck-after replaces it
    thresholds: tuple[ThresholdRule, ...] = ()
    teams: tuple[Team, ...] = ()
    alerts: Alerts = Alerts()
    remediation: Remediation = Remediation()
    catalog: tuple[CatalogEntry, ...] = ()
    retention: Retention = Retention()
