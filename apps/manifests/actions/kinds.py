"""For each kind of manifest: how it is read, what it asks for, and who carries that out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from apps.accounts.actors import Actor
from apps.manifests.actions import cluster, workloads
from apps.manifests.actions.merging import Result
from apps.scheduling.requests import NewBudget, NewProfile
from cubespec import requests
from cubespec.deployments import NewAutoscaler, NewDeployment
from cubespec.manifests import Manifest, drafts
from cubespec.templates import NewTemplate


@dataclass(frozen=True)
class Kind:
    draft: Callable[[Manifest], drafts.Draft]
    model: type[BaseModel]
    apply: Callable[[Actor, Any], Result]
    in_project: bool = False


KINDS = {
    "Namespace": Kind(drafts.draft_project, requests.NewProject, cluster.apply_project),
    "PriorityClass": Kind(
        drafts.draft_priority_class, requests.NewPriorityClass, cluster.apply_priority_class
    ),
    "SchedulerProfile": Kind(drafts.draft_profile, NewProfile, cluster.apply_profile),
    "Template": Kind(drafts.draft_template, NewTemplate, cluster.apply_template, True),
    "Node": Kind(drafts.draft_node, requests.NamedNodeChange, cluster.apply_node),
    "PersistentVolumeClaim": Kind(drafts.draft_volume, requests.NewVolume, workloads.apply_volume, True),
    "PodDisruptionBudget": Kind(drafts.draft_budget, NewBudget, workloads.apply_budget, True),
    "Pod": Kind(drafts.draft_pod, requests.NewSandbox, workloads.apply_pod, True),
    "Sandbox": Kind(drafts.draft_sandbox, requests.NewSandbox, workloads.apply_sandbox, True),
    "Deployment": Kind(drafts.draft_deployment, NewDeployment, workloads.apply_deployment, True),
    "HorizontalPodAutoscaler": Kind(drafts.draft_autoscaler, NewAutoscaler, workloads.apply_autoscaler, True),
}
