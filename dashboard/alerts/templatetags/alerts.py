"""What other apps' pages show of alerts."""

from __future__ import annotations

from typing import Any

from django import template

from dashboard.findings.models import Incident

register = template.Library()


@register.inclusion_tag("alerts/_incident.html", takes_context=True)
def incident_alerts(context: template.Context, incident: Incident) -> dict[str, Any]:
    return {"alert": incident.alerts.order_by("-id").first()}
