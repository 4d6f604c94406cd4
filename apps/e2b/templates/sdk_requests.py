"""What the SDK asks of a build."""

from typing import Annotated, Any, Literal

from pydantic import Field

from apps.accounts.models import Project
from apps.builds.from_sdk import in_shell
from apps.common.errors import Invalid
from apps.e2b.templates import names
from apps.e2b.wire import NotOffered, Wire
from apps.sandboxes.actions import uploads
from cubespec.fields import Text
from cubespec.resources import CPU, DISK, MEMORY, Resources

START_SECONDS = 420
LEAST_DISK_MB = 10 << 10

Cpus = Annotated[int, Field(ge=1, le=1024)]
Megabytes = Annotated[int, Field(ge=0, le=1 << 30)]
FilesHash = Annotated[str, Field(pattern=r"^[0-9A-Za-z_-]{1,100}$")]


class NewBuild(Wire):
    name: Text = ""
    alias: Text = ""  # What older SDKs call the name.
    tags: names.Tags = Field(default_factory=list)
    team_id: Text = Field(default="", alias="teamID")
    cpu_count: Cpus = 2
    max_cpu_count: Cpus = 1
    memory_mb: Megabytes = Field(default=1024, alias="memoryMB")
    max_memory_mb: Megabytes = Field(default=0, alias="maxMemoryMB")
    min_free_disk_mb: Megabytes = 0

    @property
    def limits(self) -> Resources:
        """A disk holds only what a sandbox writes, so all of it is free at first."""
        return {
            CPU: 1000 * max(self.cpu_count, self.max_cpu_count),
            MEMORY: max(self.memory_mb, self.max_memory_mb) << 20,
            DISK: max(self.min_free_disk_mb, LEAST_DISK_MB) << 20,
        }


class Step(Wire):
    type: str
    args: list[Text] = Field(default_factory=list)
    files_hash: FilesHash | None = None
    force: bool | None = None
    # These three tell the SDK itself how to upload.
    force_upload: bool | None = None
    resolve_symlinks: bool | None = None
    gzip: bool | None = None

    def as_ours(self, project: Project) -> dict[str, Any]:
        upload = self.files_hash and uploads.find(project, self.files_hash)
        if self.files_hash and not upload:
            raise Invalid({"steps": f"the files of COPY {' '.join(self.args)[:200]} have not been uploaded"})
        return {"type": self.type.upper(), "args": self.args, "upload": upload, "force": bool(self.force)}


class Login(Wire):
    type: Literal["registry", "gcp", "aws"]
    username: Text = ""
    password: Text = ""
    service_account_json: Text = ""
    aws_access_key_id: Text = ""
    aws_secret_access_key: Text = ""
    aws_region: Text = ""

    def as_ours(self) -> dict[str, str]:
        if self.type == "aws":
            instead = "Give the user name AWS, and what `aws ecr get-login-password` prints."
            raise NotOffered("a login to a registry with AWS keys", instead)
        if self.type == "gcp":
            return {"username": "_json_key", "password": self.service_account_json}
        return {"username": self.username, "password": self.password}


class Steps(Wire):
    from_image: Text | None = None
    from_template: Text | None = None
    from_image_registry: Login | None = None
    force: bool | None = None
    steps: Annotated[list[Step], Field(max_length=1000)] = Field(default_factory=list)
    start_cmd: Text | None = None
    ready_cmd: Text | None = None

    def as_recipe(self, project: Project) -> dict[str, Any]:
        if bool(self.from_image) == bool(self.from_template):
            raise Invalid({"fromImage": "give either fromImage or fromTemplate"})
        recipe: dict[str, Any] = {
            "image": self.from_image or None,
            "parent": self.from_template and names.as_reference(project, self.from_template),
            "sdk_steps": [step.as_ours(project) for step in self.steps],
        }
        if self.start_cmd or self.ready_cmd:
            recipe |= {"start": in_shell(self.start_cmd or "true"), "start_timeout": START_SECONDS}
        if self.ready_cmd:
            recipe["readiness"] = {
                "exec": {"command": in_shell(self.ready_cmd)},
                "timeoutSeconds": START_SECONDS,
            }
        return recipe
