from django.dispatch import Signal

# Sent inside the transaction, with a `job` that has completed or failed.
job_finished = Signal()
