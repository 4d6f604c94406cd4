from apps.sandboxes.models.blob import Blob
from apps.sandboxes.models.build_cache import CachedStep, LayerIndex, Upload
from apps.sandboxes.models.held_state import HeldState
from apps.sandboxes.models.names import random_word
from apps.sandboxes.models.priority_class import PriorityClass
from apps.sandboxes.models.quota import Quota
from apps.sandboxes.models.sandbox import (
    Event,
    Eviction,
    Expiry,
    HostLog,
    OnIdle,
    RestartPolicy,
    Result,
    Sandbox,
    SourceUse,
)
from apps.sandboxes.models.snapshot import Snapshot
from apps.sandboxes.models.template import Build, RegistryLogin, Template, TemplateVersion
from apps.sandboxes.models.volume import Volume

__all__ = [
    "Blob",
    "Build",
    "CachedStep",
    "Event",
    "Eviction",
    "Expiry",
    "HeldState",
    "HostLog",
    "LayerIndex",
    "OnIdle",
    "PriorityClass",
    "Quota",
    "RegistryLogin",
    "RestartPolicy",
    "Result",
    "Sandbox",
    "Snapshot",
    "SourceUse",
    "Template",
    "TemplateVersion",
    "Upload",
    "Volume",
    "random_word",
]
