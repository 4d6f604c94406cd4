"""The state folder, and the cache that all homes share."""

import os
import secrets
import tempfile
from dataclasses import dataclass
from pathlib import Path

BROKER_SOCKET = "redis.sock"
CONTROL_SOCKET = "web.sock"


def _user_folder(variable: str, for_root: str, for_others: str) -> Path:
    default = Path(for_root) if os.geteuid() == 0 else Path.home() / for_others
    return Path(os.environ.get(variable) or default).absolute() / "cubeweb"


def cache_folder() -> Path:
    return _user_folder("XDG_CACHE_HOME", "/var/cache", ".cache")


def write_private(path: Path, text: str) -> None:
    """Replace a file in one step with one that only its owner can read."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    with open(descriptor, "w", errors="surrogateescape") as file:
        file.write(text)
        file.flush()
        os.fsync(descriptor)
    os.replace(draft, path)


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def current(cls) -> "Home":
        if chosen := os.environ.get("CUBEWEB_HOME"):
            return cls(Path(chosen).expanduser().absolute())
        return cls(_user_folder("XDG_DATA_HOME", "/var/lib", ".local/share"))

    @property
    def control(self) -> Path:
        """Private even where the home is a folder that others may read."""
        return self.path / "control"

    @property
    def database(self) -> Path:
        return self.control / "db.sqlite3"

    @property
    def states(self) -> Path:
        return self.control / "states"

    @property
    def uploads(self) -> Path:
        return self.control / "uploads"

    @property
    def env(self) -> Path:
        return self.path / "env"

    @property
    def login(self) -> Path:
        """What `cubeweb auth login` has stored."""
        return self.path / "login.json"

    @property
    def ssh_key(self) -> Path:
        return self.path / "ssh-key"

    @property
    def admin_password(self) -> Path:
        return self.path / "admin-password"

    @property
    def membership(self) -> Path:
        """Of a node that has joined a cluster on another machine."""
        return self.control / "membership.json"

    @property
    def restart_request(self) -> Path:
        """`cubeweb restart` makes this file, and `up` removes it when that is done."""
        return self.run_link / "restart"

    @property
    def run_link(self) -> Path:
        """Points at the folder of sockets, which lies elsewhere because their paths must be short."""
        return self.path / "run"

    def node(self, name: str) -> Path:
        return self.path / "nodes" / name

    @property
    def lock(self) -> Path:
        """Held by the `up` or the `node run` that uses this home, and holds its process id."""
        return self.control / "up.lock"

    def is_in_use(self) -> bool:
        """Taking the lock to find out could make a start fail, so this reads the kernel's list of locks."""
        try:
            status, locks = self.lock.stat(), Path("/proc/locks").read_text()
        except OSError:
            return self.lock.exists()
        return f":{status.st_ino} " in locks

    def create(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        for folder in (self.control, self.uploads, self.path / "nodes"):
            folder.mkdir(mode=0o700, exist_ok=True)

    def secret_key(self) -> str:
        file = self.control / "secret-key"
        if not file.exists():
            write_private(file, secrets.token_urlsafe(50))
        return file.read_text()
