"""Keeps a login from undoing what a command was given: its stated variables, and its limits."""

import contextlib
import os
import re
import resource
from collections.abc import Collection
from pathlib import Path

OPEN_FILES = (65536, 1 << 20)
SHELLS = ("ash", "bash", "dash", "ksh", "mksh", "sh", "zsh")
RESTORE = "/dev/.cubeweb/restore-env"
# A shell sets these for itself, and the last three carry the restore.
NOT_RESTORED = ("OLDPWD", "PWD", "SHLVL", "_", "PROMPT_COMMAND", "ENV", "BASH_ENV")

# Runs after the profiles. Folders that they have put around the stated PATH stay.
RESTORE_SCRIPT = f"""\
for cubeweb_name in ${{CUBEWEB_STATED-}}; do
  eval "command export $cubeweb_name=\\"\\$CUBEWEB_STATED_$cubeweb_name\\"" 2>/dev/null || :
  unset "CUBEWEB_STATED_$cubeweb_name"
done
if [ -n "${{CUBEWEB_STATED+set}}" ] && [ -n "${{CUBEWEB_PATH-}}" ]; then
  case ":$PATH:" in *":$CUBEWEB_PATH:"*) ;; *) PATH=$CUBEWEB_PATH:$PATH ;; esac
fi
[ "${{BASH_ENV-}}" != {RESTORE} ] || unset BASH_ENV
[ "${{ENV-}}" != {RESTORE} ] || unset ENV
[ "${{PROMPT_COMMAND-}}" != '. {RESTORE}' ] || unset PROMPT_COMMAND
unset cubeweb_name CUBEWEB_STATED
"""
FILES = {
    "/etc/profile.d/00-cubeweb.sh": (
        "# /etc/profile has just replaced the PATH that was stated. Later profiles add to this one.\n"
        '[ -z "${CUBEWEB_PATH-}" ] || PATH=$CUBEWEB_PATH\n'
    ),
    "/etc/security/limits.d/00-cubeweb.conf": "# Without this, sudo and su lower the sandbox's limit.\n"
    + "".join(
        f"{who} {kind} nofile {limit}\n"
        for who in ("*", "root")
        for kind, limit in zip(("soft", "hard"), OPEN_FILES, strict=True)
    ),
}


def prepare() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, OPEN_FILES)
    os.mkdir(os.path.dirname(RESTORE))
    Path(RESTORE).write_text(RESTORE_SCRIPT)
    for path, text in FILES.items():
        with contextlib.suppress(OSError):  # An image without the folder has nothing that would read it.
            Path(path).write_text(text)


def keep_stated(command: list[str], env: dict[str, str], stated: Collection[str]) -> list[str]:
    """Adds to `env` what a login shell needs to restore the stated variables, and returns what to run."""
    if "PATH" in stated:
        env["CUBEWEB_PATH"] = env["PATH"]
    if not stated or (shell := os.path.basename(command[0])) not in SHELLS:
        return command
    letters, first_operand = _options(command)
    if "l" not in letters:
        return command
    names = [it for it in stated if it.isidentifier() and it.isascii() and it not in ("PATH", *NOT_RESTORED)]
    env |= {f"CUBEWEB_STATED_{name}": env[name] for name in names} | {"CUBEWEB_STATED": " ".join(names)}
    is_interactive = "i" in letters or first_operand == len(command)
    if "c" in letters and first_operand < len(command):
        if shell != "bash" or is_interactive or "BASH_ENV" in env:
            return [
                *command[:first_operand],
                f". {RESTORE}; {command[first_operand]}",
                *command[first_operand + 1 :],
            ]
    elif is_interactive:
        env.setdefault(*(("PROMPT_COMMAND", f". {RESTORE}") if shell == "bash" else ("ENV", RESTORE)))
    if shell == "bash":
        env.setdefault("BASH_ENV", RESTORE)
    return command


def _options(command: list[str]) -> tuple[str, int]:
    """A shell's options as letters, and the position of the word after them."""
    letters, position = "", 1
    while position < len(command) and (word := command[position]).startswith(("-", "+")):
        position += 1
        if word in ("-", "--"):
            break
        letters += "l" if word == "--login" else word[1:] if re.fullmatch("-[A-Za-z]+", word) else ""
        position += bool(re.fullmatch("[+-][A-Za-z]*[oO][A-Za-z]*|--rcfile|--init-file", word))
    return letters, min(position, len(command))
