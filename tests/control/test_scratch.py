import subprocess
import sys

from apps.builds import tasks
from apps.common import scratch

HOLD = """
import sys
from django.conf import settings
from apps.common import scratch
settings.configure(FILE_UPLOAD_TEMP_DIR=sys.argv[1])
with scratch.folder("build-") as own:
    (own / "layer").touch()
    print(flush=True)
    input()
"""


def test_a_killed_builders_folder_is_removed_and_a_living_ones_is_not(settings, tmp_path):
    (shared := tmp_path / "shared").mkdir()
    settings.FILE_UPLOAD_TEMP_DIR = shared
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD, shared], **pipes) as builder:
        builder.stdout.readline()
        scratch.remove_abandoned()
        assert [it.name for it in shared.glob("*/*")] == ["layer"]
        builder.kill()
    tasks.prune()
    assert not list(shared.iterdir())
