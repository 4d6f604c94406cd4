from django.dispatch import Signal

# Sent inside the transaction, when the queue has gained or room has changed.
schedule_changed = Signal()

# Sent inside the transaction, when a replica has changed.
replicas_changed = Signal()

# Sent inside the transaction, when a version of a template waits to be built.
build_wanted = Signal()

# Sent inside the transaction, with `sandboxes` that have gone from the state `previous` to another.
# `saved` has the ids of those that had saved state until then.
moved = Signal()

# Sent inside the transaction, with the last `readings` of sandboxes whose VMs are gone, by sandbox.
# A receiver that knows better may correct them.
runs_ended = Signal()
