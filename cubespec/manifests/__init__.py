"""Reads Kubernetes manifests as people save them.

`read_manifests` turns a file into objects of any kind; the other functions each read one kind.
"""

from cubespec.manifests.cluster import (
    SYSTEM_PRIORITY_CLASSES,
    DisruptionBudget,
    Node,
    PersistentVolume,
    PriorityClass,
    read_budget,
    read_node,
    read_persistent_volume,
    read_priority_class,
)
from cubespec.manifests.errors import ManifestError
from cubespec.manifests.field import Field
from cubespec.manifests.objects import MAX_BYTES, Manifest, read_manifests
from cubespec.manifests.pods import (
    MAX_REPLICAS,
    Pod,
    PodSpec,
    Replicated,
    read_pod,
    read_pod_spec,
    read_replicated,
)
from cubespec.manifests.requests import read_resources

__all__ = [
    "MAX_BYTES",
    "MAX_REPLICAS",
    "SYSTEM_PRIORITY_CLASSES",
    "DisruptionBudget",
    "Field",
    "Manifest",
    "ManifestError",
    "Node",
    "PersistentVolume",
    "Pod",
    "PodSpec",
    "PriorityClass",
    "Replicated",
    "read_budget",
    "read_manifests",
    "read_node",
    "read_persistent_volume",
    "read_pod",
    "read_pod_spec",
    "read_priority_class",
    "read_replicated",
    "read_resources",
]
