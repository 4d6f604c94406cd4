from apps.sandboxes.models.blob import Blob
from apps.sandboxes.models.catalog import PriorityClass, Template
from apps.sandboxes.models.names import random_word
from apps.sandboxes.models.sandbox import Event, Eviction, RestartPolicy, Sandbox
from apps.sandboxes.models.snapshot import Snapshot
from apps.sandboxes.models.volume import Volume

__all__ = [
    "Blob",
    "Event",
    "Eviction",
    "PriorityClass",
    "RestartPolicy",
    "Sandbox",
    "Snapshot",
    "Template",
    "Volume",
    "random_word",
]
