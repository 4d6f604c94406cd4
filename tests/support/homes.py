"""Homes with data and no cluster, and the commands that work on them."""

import json
import subprocess

from cubeweb.home import Home
from tests.support.cluster import CHECKOUT, CUBEWEB, clean_environment

# The test run's own database must not leak in.
UNSET = {"CUBEWEB_DATABASE_URL": ""}


class Machine:
    def __init__(self, path, **variables):
        self.home = Home(path)
        self.env = clean_environment(CUBEWEB_HOME=path, **UNSET | variables)

    def run(self, *words):
        command = [*CUBEWEB, *map(str, words)]
        return subprocess.run(command, env=self.env, capture_output=True, text=True, cwd=CHECKOUT)

    def said(self, *words):
        result = self.run(*words)
        assert (result.returncode, result.stderr) == (0, ""), result.stderr
        return " ".join(result.stdout.split())

    def refusal(self, *words):
        result = self.run(*words)
        assert (result.returncode, "Traceback" in result.stderr) == (1, False), result.stderr
        return result.stderr

    def evaluate(self, code):
        """Run it with Django set up, and return what it leaves in `result`."""
        code = f"result = None\n{code}\nimport json; print(json.dumps(result, default=str))"
        done = self.run("manage", "shell", "--no-imports", "-c", code)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    def files(self):
        found = (it for it in self.home.path.rglob("*") if it.is_file() and it.name != "up.lock")
        return {str(it.relative_to(self.home.path)) for it in found}
