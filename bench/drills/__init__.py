"""`make drill`: each fault strikes the scaled-out set while objects are being deleted and a remedy is in flight."""
