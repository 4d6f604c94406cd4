from django.dispatch import Signal

# Sent inside the transaction, when the queue has gained or room has changed.
schedule_changed = Signal()

# Sent inside the transaction, when a replica has changed.
replicas_changed = Signal()

# Sent before a volume is deleted, with `volume`. Receivers answer with the names of what still needs it.
volume_users = Signal()

# The same before a template is deleted, with `template`.
template_users = Signal()

# Sent inside the transaction, when a version of a template waits to be built.
build_wanted = Signal()
