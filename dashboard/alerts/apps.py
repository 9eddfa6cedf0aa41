import time
from collections.abc import Collection

from django.apps import AppConfig

from dashboard.findings.signals import findings_changed

# Evaluating an alert reads every member of its incident. While an incident keeps changing, leave that to the periodic
# sweep.
QUIET_SECONDS = 1

_last_change: dict[int, float] = {}


def _on_findings(cluster_id: int, incidents: Collection[int] = (), **_: object) -> None:
    if not incidents:
        return
    before, _last_change[cluster_id] = _last_change.get(cluster_id), time.monotonic()
    if before is None or time.monotonic() - before > QUIET_SECONDS:
        from dashboard.alerts.threads import sweep_now

        sweep_now.set()


class AlertsConfig(AppConfig):
    name = "dashboard.alerts"

    def ready(self) -> None:
        findings_changed.connect(_on_findings)
