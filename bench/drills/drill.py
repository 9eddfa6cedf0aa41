"""One drill, from staging to verdict."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from bench import truth
from bench.drills import claims
from bench.drills.cast import Cast, Part
from bench.drills.claims import CLAIMS, Evidence
from bench.drills.faults import FAULTS
from bench.drills.listeners import Alert
from bench.drills.rig import Rig
from dashboard.sandbox.kube import ApiError, Json, until

# A plan whose worker died is taken up when its 90 s lease ends, and an alert is retried at least once a minute.
PATIENCE = 150
ASKER, APPROVER = {"role": "operator", "user": "asker"}, {"role": "operator", "user": "approver"}


@dataclass
class Result:
    name: str
    felt: str = ""
    steps: Counter[str] = field(default_factory=Counter)  # how the plan's steps ended
    findings_true_after: float | None = None  # seconds from the mend
    contradictions: dict[str, list[str]] = field(default_factory=dict)  # by claim
    error: str = ""  # why the drill itself broke off

    @property
    def failures(self) -> list[str]:
        said = [f"{claim}: {how}" for claim, ways in self.contradictions.items() for how in ways]
        return [*said, self.error] if self.error else said


class Drill:
    def __init__(self, rig: Rig, name: str) -> None:
        self.rig, self.result = rig, Result(name)
        self._threads: list[threading.Thread] = []

    def run(self) -> Result:
        """After a failure the rig is fit for no other drill."""
        try:
            self.cast = Cast(self.rig, self.result.name)
            try:
                self._stage()
                self._strike()
            finally:
                self.cast.calm()
            self._judge()
        except Exception as error:
            self.result.error = f"{type(error).__name__}: {error}"
        return self.result

    def _stage(self) -> None:
        rig, cast, fleet = self.rig, self.cast, self.rig.fleet
        self._meanwhile(cast.churn)
        for part in (cast.standing, cast.cured, cast.remedied):
            part.delete(rig.kube)
        for part in (cast.standing, cast.cured, cast.remedied):
            _await_alert(part, rig.receiver.accepted)
        rig.receiver.refusing = True
        cast.unsent.delete(rig.kube)
        for ref in cast.remedied.refs:
            fleet.finding(ref)
        (incident,) = (it for it in fleet.items("/incidents") if it["finalizer"] == cast.remedied.finalizer)
        wish = {"incident": incident["id"], "action": "remove-finalizer", "reason": "a drill"}
        self.plan: Json = fleet.post("/plans", wish, **ASKER)
        if self.plan["refused"]:
            raise AssertionError(f"the plan was refused before any fault: {self.plan['refused']}")
        fleet.post(f"/plans/{self.plan['id']}/approve", **APPROVER)
        _await_alert(cast.unsent, rig.receiver.refused)
        rig.gate.hold(self.plan["steps"][1]["object"]["name"])
        fleet.post(f"/plans/{self.plan['id']}/apply", {"confirm": self.plan["confirm"], "attested": True}, **ASKER)
        if not rig.gate.reached.wait(60):
            raise TimeoutError("the plan's second write never reached the API server")
        self.audit_before = fleet.items("/audit")

    def _strike(self) -> None:
        rig, steps = self.rig, FAULTS[self.result.name](self.rig, self.cast)
        next(steps)
        rig.gate.open()
        rig.receiver.refusing = False
        self._meanwhile(lambda: self.cast.late.delete(rig.kube))
        self._meanwhile(lambda: self.cast.cured.release(rig.kube))
        self.result.felt = next(steps) or ""
        next(steps, None)
        self.mended = time.monotonic()

    def _judge(self) -> None:
        for thread in self._threads:
            thread.join()
        self.evidence = self._settle()
        self.result.steps = Counter(step["state"] for step in self.evidence.plan["steps"])
        if not self.result.failures:
            if (verified := self.rig.fleet.run("audit", "verify", check=False)).returncode:
                self.result.contradictions["No audit entry lost"].append(verified.stdout + verified.stderr)
            # Once all is released, every finding and alert must end. The plan's record is of the time before.
            for part in self.cast.parts:
                part.release(self.rig.kube)
            self._settle(claims.findings_are_true, claims.nothing_was_falsely_resolved, claims.no_alert_was_lost)

    def _settle(self, *only: object) -> Evidence:
        """Notes what still contradicts the claims when patience ends."""
        deadline, result = time.monotonic() + PATIENCE, self.result
        while True:
            # The harness asserts that Limbo answers 200, which it may not at first.
            with contextlib.suppress(*(ApiError, OSError, AssertionError) if time.monotonic() < deadline else ()):
                seen = self._gather()
                found = {name: list(claim(seen)) for name, claim in CLAIMS.items() if claim in only or not only}
                if result.findings_true_after is None and not found["Findings true"]:
                    result.findings_true_after = time.monotonic() - self.mended
                if not any(found.values()) or time.monotonic() > deadline:
                    for name, ways in found.items():
                        result.contradictions.setdefault(name, []).extend(ways)
                    return seen
            time.sleep(1)

    def _gather(self) -> Evidence:
        """Limbo first, so that the cluster's log covers all that it has concluded."""
        rig, fleet = self.rig, self.rig.fleet
        return Evidence(
            cluster=rig.cluster(),
            findings=fleet.findings(),
            plan=fleet.get(f"/plans/{self.plan['id']}"),
            audit=fleet.items("/audit"),
            endings=[(name, at) for name, at in rig.sql("SELECT name, at FROM drill_endings")],
            alerts=list(rig.receiver.accepted),
            objects=truth.everything(rig.kube),
            requests=rig.journal.requests(),
            parts={part.finalizer: [ref.name for ref in part.refs] for part in self.cast.parts},
            audit_before=self.audit_before,
        )

    def _meanwhile(self, work: Callable[[], None]) -> None:
        def run() -> None:
            try:
                work()
            except Exception as error:
                self.result.error = f"{type(error).__name__}: {error}"

        self._threads.append(threading.Thread(target=run, daemon=True))
        self._threads[-1].start()


def _await_alert(part: Part, among: list[Alert]) -> None:
    until(f"alert about {part.finalizer}", lambda: any(part.finalizer in alert.summary for alert in among))
