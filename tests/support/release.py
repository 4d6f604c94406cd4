"""The last release, from git history, installed beside today's dependencies."""

import io
import subprocess
import sys
import tarfile
import venv
from pathlib import Path

import django

from tests.support.cluster import CHECKOUT

COMMIT = "66165c5"
DEPENDENCIES = Path(django.__file__).parents[1]


class Installation:
    """A virtual environment that has the release until it is upgraded in place, as pip would do it."""

    def __init__(self, folder):
        self.source = folder / "source"
        archive = subprocess.run(["git", "archive", COMMIT], cwd=CHECKOUT, capture_output=True, check=True)
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
            tar.extractall(self.source)
        (self.source / "static/vendor").symlink_to(CHECKOUT / "static/vendor")
        venv.create(folder / "venv", symlinks=True)
        self._paths = folder / f"venv/lib/python3.{sys.version_info.minor}/site-packages/cubeweb.pth"
        self.program = [str(folder / "venv/bin/python"), "-P", "-m", "cubeweb"]
        self._install(self.source)

    def _install(self, source):
        self._paths.write_text(f"{source}\n{DEPENDENCIES}\n")

    def upgrade(self):
        self._install(CHECKOUT)
