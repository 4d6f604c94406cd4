"""Templates and their versions, as the SDK reads them."""

from uuid import UUID

from django.db.models import Count, Max

from apps.accounts.models import Project
from apps.e2b.describing import Json
from apps.e2b.wire import ENVD_VERSION
from apps.sandboxes.models import Template, TemplateVersion
from apps.sandboxes.owners import BUILDER
from cubespec.resources import CPU, DISK, MEMORY

STATUSES = {"Building": "building", "Ready": "ready", "Failed": "error"}


def _size(version: TemplateVersion, template: Template) -> Json:
    limits = version.size(template)["limits"]
    return {
        "cpuCount": -(-limits[CPU] // 1000),
        "memoryMB": limits[MEMORY] >> 20,
        "diskSizeMB": limits[DISK] >> 20,
        "envdVersion": ENVD_VERSION,
    }


def builds(template: Template) -> list[Json]:
    """The newest is first."""
    tagged, described = template.tagged(), []
    for version in template.versions.select_related("build").defer("build__log").reverse():
        finished_at = version.build.finished_at if hasattr(version, "build") else None
        described.append(
            {
                "buildID": str(version.uid),
                "status": STATUSES[version.state],
                "createdAt": version.created_at.isoformat(),
                "updatedAt": (finished_at or version.created_at).isoformat(),
                "tags": [tag for tag in version.tags if tagged.get(tag) == version],
                **({"finishedAt": finished_at.isoformat()} if finished_at else {}),
                **_size(version, template),
            }
        )
    return described


def listed(template: Template, project: Project) -> Json:
    """A built-in one that is not built yet counts as ready, since its first sandbox has it built."""
    version = template.current or TemplateVersion(
        uid=UUID(int=0), state="Ready", created_at=template.created_at
    )
    sandboxes = project.sandboxes.filter(template=template).exclude(owner__startswith=BUILDER)
    used = sandboxes.aggregate(count=Count("pk"), last=Max("created_at"))
    return {
        "templateID": template.name,
        "buildID": str(version.uid),
        "names": [template.name],
        "aliases": [template.name],
        "description": template.description,
        "public": template.project_id is None,
        "isDefault": template.is_built_in,
        "createdAt": template.created_at.isoformat(),
        "updatedAt": version.created_at.isoformat(),
        "createdBy": None,
        "lastSpawnedAt": used["last"] and used["last"].isoformat(),
        "spawnCount": used["count"],
        "buildCount": template.last_number,
        "buildStatus": STATUSES[version.state],
        **_size(version, template),
    }


def in_detail(template: Template, project: Project) -> Json:
    described, every = listed(template, project), builds(template)
    default = next(
        (it for it in every if it["buildID"] == described["buildID"] and it["status"] == "ready"), None
    )
    return described | {"builds": every} | ({"defaultBuild": default} if default else {})
