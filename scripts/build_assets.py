"""The build hook: fetches the console's browser libraries, and compiles its translations."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from babel.messages.mofile import write_mo
from babel.messages.pofile import read_po
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# From each package of package.json, beside its licence.
FILES = {
    "@xterm/addon-fit": ["lib/addon-fit.mjs"],
    "@xterm/xterm": ["lib/xterm.mjs", "css/xterm.css"],
    "htmx.org": ["dist/htmx.min.js"],
    "idiomorph": ["dist/idiomorph.esm.js"],
    "lucide-static": ["icon-nodes.json"],
    "uplot": ["dist/uPlot.esm.js", "dist/uPlot.min.css"],
}


def fetch_libraries(root: Path) -> None:
    wanted = json.dumps(
        {"dependencies": json.loads((root / "package.json").read_text())["dependencies"], "take": FILES}
    )
    vendor = root / "static" / "vendor"
    stamp = vendor / "package.json"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    if not (npm := shutil.which("npm")):
        raise RuntimeError("Building CubeWeb needs npm, which fetches the console's browser libraries.")
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "package.json").write_text(wanted)
        quiet = ["--no-audit", "--no-fund", "--no-package-lock", "--ignore-scripts"]
        subprocess.run([npm, "install", *quiet], cwd=scratch, check=True)
        shutil.rmtree(vendor, ignore_errors=True)
        for package, files in FILES.items():
            source, folder = Path(scratch, "node_modules", package), vendor / package.rpartition("/")[2]
            folder.mkdir(parents=True)
            for file in (*map(source.joinpath, files), *source.glob("LICENSE*")):
                shutil.copyfile(file, folder / file.name)
    stamp.write_text(wanted)


def compile_translations(root: Path) -> None:
    for source in root.glob("apps/*/locale/*/LC_MESSAGES/*.po"):
        with source.open("rb") as text, source.with_suffix(".mo").open("wb") as compiled:
            write_mo(compiled, read_po(text))


class AssetsHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        fetch_libraries(Path(self.root))
        compile_translations(Path(self.root))
