from django.apps import AppConfig


class RemediationConfig(AppConfig):
    name = "dashboard.remediation"

    def ready(self) -> None:
        from dashboard.findings.signals import findings_changed

        findings_changed.connect(_on_findings)


def _on_findings(cluster_id: int, **_: object) -> None:
    # Imported here so that commands which run no task do not load the engine and the cluster client.
    from dashboard.remediation.tasks import prompt_followed

    prompt_followed(cluster_id)
