from django.dispatch import Signal

# Sent inside the transaction, when the queue has gained or room has changed.
schedule_changed = Signal()
