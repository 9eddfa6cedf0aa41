"""The Context through which the engine reads a simulated cluster."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

from limbo import kinds
from limbo.diagnosis.core.context import Context, Missing
from limbo.diagnosis.core.reader import ClusterReader
from limbo.diagnosis.queries import Candidate, attribute, candidates
from limbo.records import DeletedObject, DryRun, ObjectRecord


class SimulatedContext(Context):
    """Reads a simulated cluster. `baseline` reads the real cluster that the simulation started from."""

    def __init__(self, cluster: ClusterReader, baseline: Context) -> None:
        super().__init__(cluster, baseline.config)
        self.baseline, self.catalog = baseline, baseline.catalog

    def find_controller(self, search: Callable[..., Any], query: Any) -> Any:
        """Return the real cluster's attribution, with each workload in its simulated state.

        Searching again would blame a remaining workload once the simulation has deleted the real controller.
        """
        real = attribute(self.baseline, query)
        simulated = {candidate.workload.uid: candidate for candidate in candidates(self) if candidate.workload}

        def updated(candidate: Candidate) -> Candidate:
            if not (workload := candidate.workload):
                return candidate
            if workload.group_kind == kinds.POD:
                return replace(candidate, gone=next(iter(self.deleted(kinds.POD, uid=workload.uid)), None))
            return simulated.get(workload.uid, candidate)

        return replace(real, candidate=real.candidate and updated(real.candidate), tied=tuple(map(updated, real.tied)))

    def dry_run(self, key: Hashable, record: ObjectRecord, finalizer: str | None) -> DryRun | None:
        """Try each object separately, because no real rejection has yet shown which object would be blocked."""
        return super().dry_run(record.uid, record, finalizer)

    def poll(self, key: Hashable, record: ObjectRecord, fetch: Callable[[Context], Any]) -> Any:
        """Only a real deletion can have left log lines and events."""
        real = self.baseline.records(record.group_kind, uid=record.uid)
        return self.baseline.poll(key, real[0], fetch) if real else Missing.NOT_FOUND

    def leases_reflect(self, deletion: DeletedObject) -> bool:
        """Return False for a simulated deletion: the simulation cannot always tell which Lease the workload held."""
        return deletion.at <= self.baseline.now
