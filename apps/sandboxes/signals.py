from django.dispatch import Signal

# Sent inside the transaction, when the queue has gained or room has changed.
schedule_changed = Signal()

# Sent inside the transaction, when a replica has changed.
replicas_changed = Signal()

# Sent inside the transaction, when a version of a template waits to be built.
build_wanted = Signal()
