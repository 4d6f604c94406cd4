"""Turns manifests into the requests that the REST API takes. `cubespec.export` goes the other way."""

from cubespec.manifests.drafts.cluster import (
    draft_budget,
    draft_node,
    draft_priority_class,
    draft_profile,
    draft_project,
    draft_template,
    draft_volume,
)
from cubespec.manifests.drafts.deployments import draft_autoscaler, draft_deployment
from cubespec.manifests.drafts.draft import Draft
from cubespec.manifests.drafts.sandboxes import draft_pod, draft_sandbox

__all__ = [
    "Draft",
    "draft_autoscaler",
    "draft_budget",
    "draft_deployment",
    "draft_node",
    "draft_pod",
    "draft_priority_class",
    "draft_profile",
    "draft_project",
    "draft_sandbox",
    "draft_template",
    "draft_volume",
]
