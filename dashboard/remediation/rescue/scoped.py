"""Plans the rescue of an object, and limits it to what one user may see."""

from __future__ import annotations

import io
import zipfile
from copy import deepcopy
from functools import cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

from msgspec.structs import replace

from dashboard import runtime
from dashboard.accounts.permissions.scope import Scope
from dashboard.findings.models import Finding
from dashboard.findings.presenters.losses import LossList
from dashboard.findings.reconcile.stored_cluster import StoredCluster
from dashboard.findings.redaction import Redactor, redact
from limbo import kinds
from limbo.apply.backups import drop_env_values
from limbo.diagnosis.core import text
from limbo.diagnosis.core.context import Context
from limbo.diagnosis.core.model import Destroyed, Remedy
from limbo.diagnosis.core.results import ObjectLoss
from limbo.diagnosis.core.serialize import finding_id
from limbo.diagnosis.remedies.keep_data import KeepData, patch_command
from limbo.records import Json, ObjectRef
from limbo.rescue import summary
from limbo.rescue.manifests import file_name, to_yaml
from limbo.rescue.plan import plan_rescue
from limbo.rescue.steps import restore_steps, save_secrets
from watcher.models import Cluster

MAX_SWITCHES = 50


class Switch(NamedTuple):
    """A setting that keeps some data. It has a `remedy` if a finding offers one, and no `command` if out of scope."""

    keeps: Destroyed
    command: str = ""
    finding: Finding | None = None
    remedy: Remedy | None = None


class ScopedRescue:
    """`target` has a UID if only that object is meant, and not a later one with its name."""

    def __init__(self, cluster: Cluster, target: ObjectRef, scope: Scope, folder: str = "") -> None:
        self.target, self.scope, self.cluster = target, scope, cluster.name
        self.plan = plan = plan_rescue(Context(StoredCluster(cluster), runtime.config()), replace(target, uid=""))
        self.folder = PurePosixPath(folder or summary.default_folder(plan.target))
        users = (record.ref for pair in plan.pods_to_stop for record in pair)
        self._changed = [*plan.manifests, *plan.volumes.values(), *plan.secrets, *users]
        refs = [plan.target, *self._changed, *(record.ref for record in plan.deleted.values())]
        self._redactor = Redactor(self.cluster, scope, refs, plan.unknown_cleanups)
        self._replaced = False

    @classmethod
    def of(cls, finding: Finding, scope: Scope) -> ScopedRescue:
        rescue = cls(finding.cluster, finding.diagnosis.object, scope, f"rescue-{finding.pk}")
        rescue._replaced = finding.resolved is not None and finding.cluster.replaced_since(finding.resolved)
        return rescue

    @property
    def problem(self) -> str:
        """Return why there is nothing to rescue, or an empty string."""
        plan = self.plan
        if self._replaced:
            return "The object was in a cluster that has since been replaced, so Limbo can no longer reach it."
        if self.target.uid and plan.target.uid not in ("", self.target.uid):
            return "The object was deleted, and another one now has its name."
        if not plan.deleted and not plan.volumes:
            return (
                "The object is gone, and Limbo finds nothing left of it. Restore it from version control or a backup."
            )
        return "" if plan.terminating else "The object is not Terminating, so there is nothing to rescue."

    @cached_property
    def switches(self) -> list[Switch]:
        losses = [loss for loss in self.plan.switches if self._redactor.visible(loss.destroyed.object)]
        return self._switches(losses[:MAX_SWITCHES])

    def _switches(self, losses: list[ObjectLoss]) -> list[Switch]:
        # A finding offers only a few of these remedies, but each Terminating claim has a finding of its own.
        refs = (self.plan.enclosing, self.plan.target, *(loss.destroyed.object for loss in losses[:MAX_SWITCHES]))
        ids = [finding_id(self.cluster, ref.uid) for ref in refs if ref]
        offers = {
            remedy.object.uid: (finding, remedy)
            for finding in Finding.objects.open().filter(pk__in=ids).select_related("cluster")
            for remedy in redact(finding.diagnosis, self.cluster, self.scope).remedies
            if remedy.action == KeepData.action
        }
        return [self._switch(loss, offers) for loss in losses]

    def _switch(self, loss: ObjectLoss, offers: dict[str, tuple[Finding, Remedy]]) -> Switch:
        visible = self._redactor.visible
        if not (loss.switch and loss.switch_on and visible(loss.switch_on) and visible(loss.destroyed.object)):
            return Switch(self._shown(loss.destroyed))
        return Switch(loss.destroyed, patch_command(loss.switch_on, loss.switch), *offers.get(loss.switch_on.uid, ()))

    def _shown(self, lost: Destroyed) -> Destroyed:
        visible = self._redactor.visible(lost.object)
        return lost if visible else Destroyed(self._redactor.ref(lost.object), "data outside your scope")

    @property
    def unlisted_switches(self) -> int:
        return len(self.plan.switches) - len(self.switches)

    @property
    def unprotected(self) -> LossList:
        lost = [loss.destroyed for loss in self.plan.unprotected]
        return LossList(tuple(one for one in lost if self._redactor.visible(one.object)), len(lost))

    @property
    def notes(self) -> list[str]:
        recoveries = dict.fromkeys(loss.recovery for loss in self.plan.unprotected if loss.recovery)
        return [*map(self._redactor.text, recoveries), *self._own_notes]

    @property
    def _own_notes(self) -> list[str]:
        notes = self.plan.notes
        if self.sees_manifests and (names := {name for _, left_out in self._manifests.values() for name in left_out}):
            notes.append(
                f"The download leaves out the `env` values of {text.backticked(sorted(names), 5)}, which may be "
                "secret. Fill them in, or save the manifests with `limbo rescue` and your own kubeconfig."
            )
        return list(map(self._redactor.text, notes))

    @property
    def sees_manifests(self) -> bool:
        return all(map(self._redactor.visible, self.plan.manifests))

    @property
    def save_secrets(self) -> str:
        visible = all(map(self._redactor.visible, self.plan.secrets))
        return " &&\n".join(save_secrets(self.plan, self.folder)) if visible else ""

    @property
    def sees_steps(self) -> bool:
        """Following only some of the steps is unsafe, so a viewer sees all of them or none."""
        return all(map(self._redactor.visible, self._changed))

    @property
    def steps(self) -> list[tuple[str, str, str]]:
        """Return each step's title, reason and command. They finish the deletion, so it must be harmless first."""
        if self.plan.switches or self.plan.why_no_steps or not self.sees_steps:
            return []
        return [(step.title, step.why, " &&\n".join(step.commands)) for step in restore_steps(self.plan, self.folder)]

    @cached_property
    def _manifests(self) -> dict[ObjectRef, tuple[Json, set[str]]]:
        """As in a backup, `env` values are left out, because a user of Limbo may have no right to read them."""
        copies = deepcopy(self.plan.manifests)
        return {
            ref: (one, set() if ref.group_kind == kinds.CRD else drop_env_values(one)) for ref, one in copies.items()
        }

    @property
    def _files(self) -> list[tuple[ObjectRef, str]]:
        note = "# Literal env values are left out. Fill them in before you apply this.\n"
        return [(ref, note * bool(left_out) + to_yaml(one)) for ref, (one, left_out) in self._manifests.items()]

    def summarize(self, manifests: bool) -> summary.Summary:
        """Return what `limbo rescue` prints. `manifests` includes those, if the user may see them all."""
        whole = summary.summarize(self.cluster, self.plan, self.folder)
        hidden = "" if self.sees_steps else "The steps change objects outside your scope. Ask an admin to run this."
        unsaved = [] if self.sees_manifests else ["Some manifests are outside your scope, so none is saved."]
        return replace(
            whole,
            switches=[
                summary.Switch(
                    one.keeps, one.command, *((one.finding.pk, one.remedy.id) if one.finding and one.remedy else ())
                )
                for one in self._switches(self.plan.switches)
            ],
            unprotected=[(self._shown(lost), recovery) for lost, recovery in whole.unprotected],
            notes=[*self._own_notes, *unsaved],
            manifests=self._files if manifests and self.sees_manifests else [],
            save_secrets=whole.save_secrets if self.save_secrets else [],
            steps=[] if hidden else whole.steps,
            why_no_steps=whole.why_no_steps or hidden,
        )

    def archive(self) -> bytes:
        """Return a ZIP file of the folder that the steps apply."""
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
            for ref, manifest in self._files:
                archive.writestr(str(self.folder / file_name(ref)), manifest)
        return content.getvalue()
