from django.dispatch import Signal

# Sent inside the transaction, with `projects`, when a user may no longer work in those.
access_lost = Signal()
