"""What preflight and `wait` may ask the engine, besides a full diagnosis.

They import the rules only through this module, so that they give the same answers as a diagnosis does.
"""

# ruff: noqa: F401
from __future__ import annotations

from limbo.diagnosis.attribution import rbac
from limbo.diagnosis.attribution.candidates import Candidate, by_account, candidates
from limbo.diagnosis.attribution.leases import Lease, leases_of
from limbo.diagnosis.attribution.names import is_built_in, tokens
from limbo.diagnosis.attribution.scoring import attribute
from limbo.diagnosis.core.context import Context
from limbo.diagnosis.dispatch import analyze
from limbo.diagnosis.integrations.data.storage import SNAPSHOT, SNAPSHOT_CONTENT, mounting_pods
from limbo.diagnosis.losses import Losses, deleted_with, losses_in, losses_of, terminating_with_losses
from limbo.diagnosis.remedies.base import replica_pods
from limbo.diagnosis.remedies.delete_apiservice import DeleteAPIService
from limbo.diagnosis.remedies.keep_data import current_values, patch_command
from limbo.diagnosis.remedies.scale_up import ScaleUp
from limbo.diagnosis.remedy_ranking import rank_remedies
from limbo.diagnosis.rules.admission import DELETE, FINALIZE, UPDATE, unreachable_webhook
from limbo.diagnosis.rules.apiservice import api_unavailable, conversion_failing
from limbo.diagnosis.rules.control_plane import manager_down
from limbo.diagnosis.rules.controllers.missing import gone as controller_gone
from limbo.diagnosis.rules.controllers.pause import pause_confidence
from limbo.diagnosis.rules.controllers.pending_finalizer import (
    PendingFinalizer,
    attribution_of,
    is_control_plane_finalizer,
)
from limbo.diagnosis.rules.controllers.status import controller_blockers
from limbo.diagnosis.rules.crd import CLEANUP, kind_defined_by
from limbo.diagnosis.rules.garbage_collector import ORPHAN, awaited_dependents, blocks_owner
from limbo.diagnosis.rules.implicit_dependents import (
    CLAIMS,
    TOKEN_OF,
    attachments,
    deleted_after,
    goes_with,
    inside,
    is_deleted_with,
    released,
    store_kind,
    store_of,
)
from limbo.diagnosis.rules.leftovers import leftover, leftover_blocker
from limbo.diagnosis.rules.links import deleted_by_controller, linked_results, unhandled_finalizer
from limbo.diagnosis.rules.namespace import KUBERNETES, deletable_contents, spec_finalizers
from limbo.diagnosis.rules.pod import is_stopping, waits_for_kubelet
from limbo.diagnosis.rules.registry import write_blockers
from limbo.diagnosis.status.admission_match import hooks_for, hooks_for_kind
from limbo.diagnosis.status.enclosing_deletions import FOREGROUND, crd_of, namespace_of
from limbo.diagnosis.status.endpoints import backend, has_ready_endpoint
from limbo.diagnosis.status.workloads import health
from limbo.records import ObjectRecord


def could_remove(context: Context, record: ObjectRecord, finalizer: str) -> list[ObjectRecord]:
    """Return the workloads that cannot be ruled out for a finalizer whose controller is not known."""
    if is_control_plane_finalizer(context, record, finalizer):
        return []
    pending = PendingFinalizer(context, record, finalizer)
    possible, resource = list(pending.attribution.tied), context.resource(record.group_kind)
    if resource and not (possible or pending.candidate) and (not pending.entry or pending.entry.runs == "shared"):
        for grant, _ in rbac.grants_on(context, resource.group, resource.plural, rbac.UPDATE):
            if grant.account and grant.covers(record.ref.scope) and not rbac.is_for_users(grant):
                possible += by_account(context).get(grant.account, ())
    return [candidate.workload for candidate in possible if candidate.workload]
