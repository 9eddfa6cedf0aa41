"""The settings that every server process uses: the config file, overridden by the flags. `reload` reads them again."""

from __future__ import annotations

from functools import cache

from django.conf import settings
from django.urls import get_script_prefix, reverse
from msgspec.structs import replace

from dashboard.common.alert_causes import ALERT_CAUSES
from dashboard.common.cluster_access import AccessCache, Key
from limbo.config.clusters import ClusterFinder, Found
from limbo.config.durations import parse_duration_flag
from limbo.config.errors import UsageError
from limbo.config.load import load_config
from limbo.config.schema import ClusterConfig, ClusterSource, Config, Receiver
from limbo.kube.client import Client
from limbo.kube.credentials import Credentials
from limbo.kube.errors import ConfigError

FLAG_RECEIVER = "alert-webhook"


class _State:
    """Each value is replaced and never changed, so a thread can keep using the one that it has read."""

    def __init__(self) -> None:
        self.finder = ClusterFinder(
            settings.LIMBO_KUBECONFIG or None, settings.LIMBO_CONTEXT, settings.LIMBO_REMEDIATION
        )
        self.access = AccessCache()
        self.config: Config | None = None
        self.found: Found | None = None
        self.problems: list[str] = []


_state = cache(_State)


def config() -> Config:
    """Return the config. Its `clusters` has only those in the file; `clusters()` returns all of them."""
    state = _state()
    if state.config is None:
        state.config = _load()
    return state.config


def _load(*, allow_empty: bool = True) -> Config:
    return _with_flags(load_config(settings.LIMBO_CONFIG or None, allow_empty=allow_empty, causes=ALERT_CAUSES))


def _with_flags(loaded: Config) -> Config:
    if settings.LIMBO_STUCK_AFTER:
        stuck_after = parse_duration_flag("--stuck-after (LIMBO_STUCK_AFTER)", settings.LIMBO_STUCK_AFTER)
        loaded = replace(loaded, stuck_after=stuck_after)
    if url := settings.LIMBO_ALERT_WEBHOOK:
        hook = Receiver(name=FLAG_RECEIVER, type="webhook", url=url, secret=settings.LIMBO_ALERT_WEBHOOK_SECRET)
        loaded = replace(loaded, alerts=replace(loaded.alerts, receivers=(*loaded.alerts.receivers, hook)))
    return loaded


def found() -> Found:
    state = _state()
    if state.found is None:
        state.found = state.finder.find(config())
    return state.found


def clusters() -> dict[str, ClusterConfig]:
    """Return every cluster to watch, with `kubeconfig`, `exclude` and `remediation` filled in."""
    return found().clusters


def sources() -> list[ClusterSource]:
    return _state().finder.sources(config())


def problems() -> list[str]:
    """Return what was wrong with the config file and the kubeconfigs at the last reload. Only admins may see this."""
    return _state().problems


def configured(cluster: str) -> ClusterConfig:
    if (entry := clusters().get(cluster)) is None:
        raise ConfigError(f"Cluster {cluster} is no longer configured.")
    return entry


def _read_key(cluster: ClusterConfig) -> Key:
    return cluster.kubeconfig, cluster.context


def _write_key(cluster: ClusterConfig) -> Key:
    if not (cluster.write_kubeconfig or cluster.write_context):
        return _read_key(cluster)
    return cluster.write_kubeconfig or cluster.kubeconfig, cluster.write_context


def credentials(cluster: str) -> Credentials:
    return _state().access.get(_read_key(configured(cluster))).credentials


def write_credentials(cluster: str) -> Credentials:
    return _state().access.get(_write_key(configured(cluster))).credentials


def client(cluster: str) -> Client:
    """Return the client that reads the cluster. Remedies use their own client to write."""
    return _state().access.get(_read_key(configured(cluster))).client


def budgeted_client(cluster: str) -> Client:
    """Return the client for background diagnosis. People and remedies never wait for its budget."""
    return _state().access.get(_read_key(configured(cluster))).budgeted_client


def endpoint(cluster: ClusterConfig) -> object:
    """Return a value that changes whenever connections to the cluster must be made again."""
    return _read_key(cluster), _state().access.moves(_read_key(cluster))


def reload() -> None:
    """Read the config file and the kubeconfigs again. What has a mistake stays as it was, and is in `problems`."""
    state, current, mistakes = _state(), config(), []
    try:
        # A file that is being written is empty for a moment. With no teams, every user would see everything.
        loaded = _load(allow_empty=current == _with_flags(Config()))
        latest = state.finder.find(loaded, strict=False)
    except (UsageError, ConfigError) as error:
        mistakes.append(f"The config file was not reloaded, so its last good version is in use. {error}")
        loaded, latest = current, state.finder.find(current, strict=False)
    state.config, state.found = current if loaded == current else loaded, latest
    keys = {key: name for name, each in latest.clusters.items() for key in (_read_key(each), _write_key(each))}
    state.access.keep_only(keys)
    for key, name in keys.items():
        try:
            state.access.reload(key, dedicated=key[0] not in (None, settings.LIMBO_KUBECONFIG))
        except ConfigError as error:
            mistakes.append(f"Cluster {name!r} keeps its last credentials. {error}")
    state.problems = [*mistakes, *latest.problems]


def link(name: str, *args: object) -> str:
    """Return a page's absolute URL. Outside a request, `reverse` knows neither the host nor the URL prefix."""
    return f"{settings.LIMBO_URL}/{reverse(name, args=args).removeprefix(get_script_prefix())}"


def forget() -> None:
    """Drop everything that was read, so that the settings are read again."""
    _state.cache_clear()
