"""The extension point for tools that create objects and track them by labels or annotations, such as Helm.

To add a tool, write one module in `integrations/` with a subclass of `Installer`, decorated with `@register`. If its
apps can be a TARGET of `limbo preflight` and `limbo wait`, subclass `AppInstaller` and `App` instead.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, TypeVar

from limbo.config.errors import UsageError
from limbo.diagnosis.core.context import Context, memoized, sort_key
from limbo.diagnosis.core.dependencies import records_keys
from limbo.diagnosis.core.model import Cause
from limbo.diagnosis.core.plugins import load_modules
from limbo.records import DeletedObject, GroupKind, ObjectRecord

KEEP = "kube-limbo/keep"

# Whether the user may see a namespace. None stands for cluster-scoped objects.
Visible = Callable[[str | None], bool]
# Why an object was left behind, and its deleted owner if history has it.
Abandoned = tuple[Cause, DeletedObject | None]


class TargetError(UsageError):
    """A mistake in TARGET. The message is one line, and says how to fix it."""


class Uninstall(NamedTuple):
    """How to uninstall an app. `limbo delete` deletes `resource` if there is one, and otherwise runs the command."""

    title: str
    words: Sequence[str]  # the command
    resource: ObjectRecord | None = None  # the custom resource that stands for the app
    finalizer: str = ""  # the command adds it to the resource before deleting that


class Installer:
    """What Limbo knows about one tool. Override only what applies. A marker is a label or an annotation."""

    name: str  # for people: "Argo CD"
    reconciles = False  # it runs in the cluster, so it recreates an object that someone deletes
    managed_markers: tuple[str, ...] = ()  # it is likely to revert a change to an object that has one of these
    keep_markers: tuple[tuple[str, str], ...] = ()  # a key and part of a value that tell it not to delete an object
    awaited_label = ""  # its uninstall waits for every object with this label, even one that it does not delete

    def manages(self, context: Context, record: ObjectRecord) -> bool:
        return any(_has_marker(record, key) for key in self.managed_markers)

    def keeps(self, record: ObjectRecord) -> bool:
        return any(_has_marker(record, *marker) for marker in self.keep_markers)

    def origin(self, record: ObjectRecord) -> tuple[str, str] | None:
        """Return the app that an object belongs to, such as "Helm release `shop/web`", and the app's namespace."""
        return None

    def installed_for(self, context: Context, kind: GroupKind, path: str) -> Iterable[ObjectRecord]:
        """Return the objects that the tool installed for the custom resource at `path`: NAMESPACE/NAME, or NAME."""
        return ()

    def leftover(self, context: Context, record: ObjectRecord) -> Abandoned | None:
        """Return the cause if the tool left this object behind. The object has no owner references."""
        return None

    def abandoned_key(self, deleted: ObjectRecord) -> str:
        """Return the tracking key of the objects that may become leftovers once this object is deleted, if any."""
        return ""


@dataclass
class App(ABC):
    """One installation, such as a Helm release. It may not exist.

    `limbo wait` keeps one App and replaces its `context`, so cache only what must outlive the app's objects.
    """

    context: Context
    namespace: str
    name: str

    @abstractmethod
    def exists(self, visible: Visible) -> bool:
        """Return True if anything of the app is in the cluster. It must not reveal objects that are not visible."""

    @abstractmethod
    def stages(self) -> list[list[ObjectRecord]]:
        """Return the objects that an uninstall deletes, in order. The tool waits for one stage before the next."""

    @abstractmethod
    def kept(self) -> list[ObjectRecord]:
        """Return the objects that an uninstall keeps on purpose."""

    @abstractmethod
    def remaining(self) -> list[ObjectRecord]:
        """Return the objects that `limbo wait` waits for. It adds their dependents itself."""

    @abstractmethod
    def uninstall(self, cascade: Sequence[str], timeout: str) -> Uninstall | None:
        """Return how to uninstall the app, or None if only kubectl can delete what is left.

        `cascade` holds the --cascade flag, if one is needed. With a --timeout flag in `timeout`, the command must wait.
        """

    def wrongly_marked(self) -> list[ObjectRecord]:
        """Return the objects that someone marked to be kept, in a way that the tool ignores."""
        return []

    def is_uninstalled(self, remaining: Sequence[ObjectRecord]) -> bool:
        """Return True if the tool will delete nothing more."""
        return False

    def left_behind(self, record: ObjectRecord) -> Cause | None:
        """Return why an object without owners is still there after the uninstall. History is not needed."""
        return None

    def matches_labels(self, record: ObjectRecord) -> bool:
        """Return True if the labels of a dependent whose owners are deleted show that it belonged to the app."""
        return False


class AppInstaller(Installer, ABC):
    """An installer whose apps can be a TARGET, written PREFIX:NAME."""

    prefix: str  # also the name of its command, although an uninstall may use kubectl instead
    noun: str  # "Helm release"
    app: type[App]
    list_command: str
    context_flag: str  # its command's name for kubectl's --context
    has_cascade = True
    not_simulated = ""  # what a forecast cannot take into account; follows "Not checked:"

    @property
    def form(self) -> str:
        """Return the target as help text shows it: `helm:RELEASE`."""
        return f"{self.prefix}:{self.noun.split()[-1].upper()}"

    @abstractmethod
    def namespaces_of(self, context: Context, name: str) -> Iterable[str | None]:
        """Return namespaces that have an app of this name, to suggest when the user gave the wrong one."""


_REGISTERED: list[Installer] = []
_Class = TypeVar("_Class", bound=type[Installer])


def register(installer: _Class) -> _Class:
    _REGISTERED.append(installer())
    return installer


@cache
def installers() -> list[Installer]:
    """Return every installer. Those that reconcile come first, because they often drive one of the others."""
    load_modules("limbo.diagnosis.integrations")
    return sorted(_REGISTERED, key=lambda tool: (not tool.reconciles, tool.name))


def app_installers() -> dict[str, AppInstaller]:
    """Return the installers that can be a TARGET, by prefix."""
    return {tool.prefix: tool for tool in installers() if isinstance(tool, AppInstaller)}


def target_forms() -> str:
    """Return "helm:RELEASE, kapp:APP" and so on, for help text and error messages."""
    return ", ".join(tool.form for tool in app_installers().values())


def managing_installer(context: Context, record: ObjectRecord) -> Installer | None:
    return next((tool for tool in installers() if tool.manages(context, record)), None)


def reverted_by(context: Context, record: ObjectRecord) -> str:
    """Return the name of the tool that is likely to revert a change to this object, or an empty string."""
    return tool.name if (tool := managing_installer(context, record)) else ""


def origin_of(record: ObjectRecord) -> tuple[str, str] | None:
    return next(filter(None, (tool.origin(record) for tool in installers())), None)


def kept_on_purpose(record: ObjectRecord) -> bool:
    return _has_marker(record, KEEP) or any(tool.keeps(record) for tool in installers())


def awaited_labels(record: ObjectRecord) -> dict[str, str]:
    """Return the object's labels that make an uninstall wait for it, each with the name of the tool."""
    return {tool.awaited_label: tool.name for tool in installers() if tool.awaited_label in record.labels}


def installed_for(context: Context, kind: GroupKind, namespace: str | None, name: str) -> list[ObjectRecord]:
    """Return the objects that an operator deletes with this custom resource, although it does not own them."""
    path = f"{namespace}/{name}" if namespace else name
    installed = (record for tool in installers() for record in tool.installed_for(context, kind, path))
    return [record for record in installed if not record.owners and not kept_on_purpose(record)]


@memoized
def tracked_objects(context: Context) -> list[ObjectRecord]:
    """Return every object with a tracking key. A lookup by key misses an object that several tools track."""
    context.dependencies.reads.update(records_keys(None, {}))
    return sorted((record for record in context.cluster.records() if record.tracking_key), key=sort_key)


def _has_marker(record: ObjectRecord, key: str, part: str = "") -> bool:
    value = record.annotations.get(key, record.labels.get(key))
    return value is not None and part in value
