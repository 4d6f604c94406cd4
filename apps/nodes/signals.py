from django.dispatch import Signal

# Sent inside the transaction, for a change that may alter where sandboxes fit.
placement_changed = Signal()

# Sent with `actor`. Receivers answer with the keys of the templates that it may know of.
template_keys = Signal()
