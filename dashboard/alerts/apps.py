from collections.abc import Collection

from django.apps import AppConfig

from dashboard.findings.signals import findings_changed


def _on_findings(cluster_id: int, incidents: Collection[int] = (), **_: object) -> None:
    if incidents:
        from dashboard.alerts.tasks import sweep

        sweep.delay(cluster_id)


class AlertsConfig(AppConfig):
    name = "dashboard.alerts"

    def ready(self) -> None:
        findings_changed.connect(_on_findings)
