"""How a diagnosis pass announces its results to the apps above it."""

from django.dispatch import Signal

# Sent with `cluster_id`, `findings` and `incidents` (the ids that changed), after the commit, from a Celery task.
# It is only a prompt: receivers must return at once, and may miss some.
findings_changed = Signal()
