"""Caches the credentials and the client for each kubeconfig context, and follows changes to the kubeconfig."""

from __future__ import annotations

import threading
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from django.conf import settings

from limbo.kube.budget import BudgetedClient
from limbo.kube.client import Client
from limbo.kube.credentials import Credentials
from limbo.kube.kubeconfig import KubeconfigContext, context_names, file_stamps, load_context

Key = tuple[str | None, str | None]  # a kubeconfig and a context; None is the default one


@dataclass
class Access:
    context: KubeconfigContext
    credentials: Credentials
    stamps: object  # of the kubeconfig's files, from before they were read
    moves: int = 0  # how often the server's address or certificate authority has changed

    @cached_property
    def client(self) -> Client:
        return Client(self.credentials)

    @cached_property
    def budgeted_client(self) -> Client:
        return BudgetedClient(self.credentials, settings.LIMBO_API_QPS)


class AccessCache:
    def __init__(self) -> None:
        self._loaded: dict[Key, Access] = {}
        self._lock = threading.Lock()

    def get(self, key: Key) -> Access:
        """Return the access for a context. Raise ConfigError if it cannot be loaded; the next call tries again."""
        if access := self._loaded.get(key):
            return access
        with self._lock:
            if key not in self._loaded:
                stamps, context = file_stamps(key[0]), load_context(*key)
                self._loaded[key] = Access(context, Credentials(context, key[0]), stamps)
            return self._loaded[key]

    def moves(self, key: Key) -> int:
        access = self._loaded.get(key)
        return access.moves if access else 0

    def keep_only(self, keys: Collection[Key]) -> None:
        with self._lock:
            self._loaded = {key: access for key, access in self._loaded.items() if key in keys}

    def reload(self, key: Key, *, dedicated: bool) -> None:
        """Read the kubeconfig again if it has changed. On ConfigError, the last credentials stay.

        `dedicated` says that the config file names this kubeconfig for one cluster.
        """
        kubeconfig, asked = key
        if (old := self._loaded.get(key)) is None or (stamps := file_stamps(kubeconfig)) == old.stamps:
            return
        # The context that was current at first stays, because people switch theirs all day. But a cluster's own file
        # may be written anew with another name for its only context.
        names = context_names(kubeconfig) if dedicated and not asked else []
        context = load_context(kubeconfig, names[0] if len(names) == 1 else old.context.name)
        if context == old.context:
            old.stamps = stamps
            return
        moves = old.moves + (context.cluster != old.context.cluster or context.name != old.context.name)
        with self._lock:
            self._loaded[key] = Access(context, Credentials(context, kubeconfig), stamps, moves)
