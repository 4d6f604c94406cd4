"""Other people's clients, unmodified, each installed once in the cache. Mark a test that uses one `long`.

harbor = outside.Client("harbor", cluster, tmp_path)
printed = harbor.said("harbor", "run", ...)
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from cubeweb.home import Home, cache_folder

CLIENTS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
TOOLS = Path(sys.executable).parent  # `scripts/setup all` puts node and python3.12 here.
CLOSED_PORT = "http://127.0.0.1:9"

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "HARBOR_TELEMETRY": "off",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "NO_UPDATE_NOTIFIER": "1",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}
# If a client still asks for an outside host, it is refused on loopback.
ONLY_LOOPBACK = {
    **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), CLOSED_PORT),
    **dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1,localhost,.localhost"),
}


def _tool(name):
    assert (TOOLS / name).exists(), f"{name} is missing. Run `scripts/setup all`."
    return TOOLS / name


def _run_installer(*command, **options):
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    assert result.returncode == 0, (result.stdout + result.stderr)[-4000:]


def _install_with_pip(folder, recipe):
    python = _tool(f"python{recipe['python']}") if "python" in recipe else Path(sys.executable)
    _run_installer(python.resolve(), "-m", "venv", folder)
    _run_installer(folder / "bin/python", "-m", "pip", "install", "--quiet", *recipe["pip"])


def _install_with_npm(folder, recipe):
    path = f"{_tool('node').parent}:{os.environ['PATH']}"
    options = ["--prefix", folder, "--no-audit", "--no-fund", "--no-package-lock", "--ignore-scripts"]
    _run_installer("npm", "install", *options, *recipe["npm"], env=os.environ | {"PATH": path})
    (folder / "bin").mkdir()
    for program in (folder / "node_modules/.bin").iterdir():
        (folder / "bin" / program.name).symlink_to(program)
    (folder / "bin/node").symlink_to(_tool("node").resolve())


def installed(name):
    """The folder of a client of outside.toml, with its programs in `bin`."""
    recipe = CLIENTS[name]
    install, runtime = (_install_with_npm, "node") if "npm" in recipe else (_install_with_pip, "python")
    digest = hashlib.sha256(repr(sorted(recipe.items())).encode()).hexdigest()[:16]
    folder = cache_folder().with_name("cubeweb-tests") / f"{name}-{digest}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    # A virtual environment cannot be renamed, so it is made in place and marked when it is whole.
    with (folder.parent / f".{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # Its runtime is a link, maybe into a checkout that has been removed since.
        if not ((folder / "installed").exists() and (folder / "bin" / runtime).exists()):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            install(folder, recipe)
            (folder / "installed").touch()
    return folder


class Client:
    """Runs commands in `scratch`, with the client's programs on PATH and the cluster's env file sourced.

    Nothing is inherited from the tests' own environment.
    """

    def __init__(self, name, cluster, scratch):
        self.folder, self.scratch = installed(name), Path(scratch)
        self.env_file = Home(cluster.home).env
        (home := self.scratch / "client-home").mkdir(parents=True, exist_ok=True)
        basics = {"HOME": str(home), "LANG": "C.UTF-8", "PATH": f"{self.folder / 'bin'}:{os.defpath}"}
        self.env = basics | NO_TELEMETRY | ONLY_LOOPBACK

    def command(self, *words):
        """It runs nothing without the env file, so that no client falls back on its own hosts."""
        script = '. "$0" && : "${E2B_API_URL:?}" && exec "$@"'
        return ["bash", "-c", script, str(self.env_file), *map(str, words)]

    def run(self, *words, timeout=900, **variables):
        return subprocess.run(
            self.command(*words),
            env=self.env | {name: str(value) for name, value in variables.items()},
            cwd=self.scratch,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
        )

    def said(self, *words, **options):
        """What a command that must succeed printed."""
        result = self.run(*words, **options)
        assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-8000:]
        return result.stdout
