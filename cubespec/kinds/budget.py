from cubespec.kinds.base import Kind

KIND = Kind(
    name="disruptionbudget",
    collection="disruption-budgets",
    aliases="pdb disruptionbudgets poddisruptionbudget poddisruptionbudgets",
    columns={
        "NAME": "name",
        "MIN-AVAILABLE": "min_available",
        "MAX-UNAVAILABLE": "max_unavailable",
        "ALLOWED": "disruptions_allowed",
    },
    in_project=True,
    request="cubespec.budgets:NewBudget",
    readers={"PodDisruptionBudget": "cubespec.manifests.drafts:draft_budget"},
    api_version="policy/v1",
)
