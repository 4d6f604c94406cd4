"""Turns a recipe's packages, files and commands into steps."""

from apps.builds.plan import Command, Config, File, Image, Run, Stage, Step, Write
from cubespec.templates import Recipe

INSTALL = """
if command -v apt-get >/dev/null; then
  export DEBIAN_FRONTEND=noninteractive
  apt-get update -q && apt-get install -qy --no-install-recommends "$@" && apt-get clean
elif command -v apk >/dev/null; then apk add --no-cache "$@"
elif command -v dnf >/dev/null; then dnf install -y "$@" && dnf clean all
else echo "The image has none of apt-get, apk and dnf." >&2; exit 127
fi"""
PIP = ("python3", "-m", "pip", "install", "--no-cache-dir", "--root-user-action=ignore")


def files_of(recipe: Recipe) -> tuple[File, ...]:
    return tuple(File(it.path, int(it.mode, 8), it.content or "", it.upload) for it in recipe.files)


def plan(recipe: Recipe, base: Image, config: Config) -> Stage:
    """`config` is the source's, with the recipe's changes."""

    def run(*commands: Command) -> Run:
        env, workdir = config.get("env", {}), config.get("workdir", "")
        return Run(list(commands), env, "root", workdir, title=commands[0].title)

    steps: list[Step] = []
    if names := recipe.packages:
        steps.append(run(Command(["sh", "-c", INSTALL, "sh", *names], f"Installing {' '.join(names)}")))
    if names := recipe.python_packages:
        steps.append(run(Command([*PIP, *names], f"Installing {' '.join(names)} with pip")))
    if files := files_of(recipe):
        more = f" and {len(files) - 1} more" if len(files) > 1 else ""
        steps.append(Write(files, title=f"Writing {files[0].path}{more}"))
    if recipe.commands:  # As one step, since a command may start a server for the next.
        steps.append(run(*(Command(["sh", "-c", it], f"Running {it}") for it in recipe.commands)))
    return Stage(base, dict(base.config), steps)
