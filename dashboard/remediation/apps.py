from django.apps import AppConfig


class RemediationConfig(AppConfig):
    name = "dashboard.remediation"
