"""The root file system of the code interpreter's template."""

import shlex
from pathlib import Path

from cubenode.images import base
from cubenode.images.cache import Progress

SERVER = Path(__file__).parents[1] / "interpreter"
TARGET = "usr/lib/python3/dist-packages/cubeweb_interpreter"
# With munkres, matplotlib's fonttools does without SciPy, which would bring a C++ compiler.
PACKAGES = "python3-ipython python3-matplotlib python3-munkres python3-numpy python3-pandas"


def build(cache: Path, progress: Progress) -> Path:
    sources = sorted(SERVER.glob("*.py"))
    hooks = [
        f'mkdir "$1/{TARGET}"',
        *(f"upload {shlex.quote(str(path))} /{TARGET}/{path.name}" for path in sources),
        f'chroot "$1" python3 -m compileall -q /{TARGET}',
        'chroot "$1" su user -c \'python3 -c "import matplotlib.font_manager"\'',  # Lists the fonts, once.
    ]
    options = [f"--include={PACKAGES}", *(f"--customize-hook={hook}" for hook in hooks)]
    recipe = (PACKAGES, hooks[-2:], [path.read_bytes() for path in sources])
    return base.build_with(cache, "interpreter", options, recipe, progress)
