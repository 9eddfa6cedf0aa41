from django.dispatch import Signal

# Sent with `entry` once an audit entry is committed.
recorded = Signal()
