from django.dispatch import Signal

# Sent inside the transaction, for a change that may alter where sandboxes fit.
placement_changed = Signal()
