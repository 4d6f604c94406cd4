"""What an archive says of itself."""

from pydantic import AwareDatetime, BaseModel

from cubespec.messages import Amount, Digest, Identifier
from cubespec.placement.base import Name

FORMAT = 1
MANIFEST = "manifest.json"
SECRET_KEY = "secret-key"
MEMBERSHIP = "membership.json"


class Volume(BaseModel):
    node: Name
    id: Identifier
    name: str  # A joined node knows only the id.
    size: Amount = 0  # Of its file, with the holes.

    def __str__(self) -> str:
        return f"{self.name} on {self.node}"

    @property
    def member(self) -> str:
        return f"volumes/{self.node}/{self.id}"


class Volumes(BaseModel):
    """Only the first kind is in the archive."""

    saved: list[Volume] = []
    busy: list[Volume] = []
    gone: list[Volume] = []
    elsewhere: list[Volume] = []


class ControlPlane(BaseModel):
    migrations: list[tuple[str, str]]
    tables: dict[str, list[str]]  # The columns of each.
    files: list[Digest]
    paused: int
    running: int
    snapshots: int


class Manifest(BaseModel):
    format: int = FORMAT
    release: str
    created_at: AwareDatetime
    control_plane: ControlPlane | None = None
    joined_as: Name | None = None
    volumes: Volumes = Volumes()
    members: dict[str, Digest] = {}
