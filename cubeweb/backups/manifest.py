"""What an archive says of itself."""

from pydantic import AwareDatetime, BaseModel

from cubespec.messages import Amount, Digest, Identifier
from cubespec.placement.base import Name

FORMAT = 2
MANIFEST = "manifest.json"
SECRET_KEY = "secret-key"
MEMBERSHIP = "membership.json"


class Volume(BaseModel):
    node: Name
    id: Identifier
    name: str  # A joined node knows only the id.
    size: Amount = 0  # Of its file, with the holes.
    segments: list[Amount] | None = (
        None  # The numbers of those that hold data. Format 1 has it in one member.
    )

    def __str__(self) -> str:
        return f"{self.name} on {self.node}"

    @property
    def member(self) -> str:
        return f"volumes/{self.node}/{self.id}"

    @property
    def members(self) -> list[str]:
        return [self.member] if self.segments is None else [f"{self.member}/{it}" for it in self.segments]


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
    # The members that earlier archives hold, by those archives' paths from this one's folder.
    inherited: dict[str, list[str]] = {}
