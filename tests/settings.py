"""The real settings, in a home that lasts for one run. TEST_DATABASE=postgresql gives it a private one."""

import atexit
import os
import shutil
import tempfile

from tests.support.postgres import Postgres

for name in [name for name in os.environ if name.startswith(("CUBEWEB_", "E2B_"))]:
    if name != "CUBEWEB_DEBIAN_MIRROR":
        del os.environ[name]
os.environ["CUBEWEB_HOME"] = home = tempfile.mkdtemp(prefix="cubeweb-test-", dir="/tmp")
os.mkdir(f"{home}/run")
atexit.register(shutil.rmtree, home, ignore_errors=True)
if os.environ.get("TEST_DATABASE") == "postgresql":
    postgres = Postgres(durable="TEST_DURABLY" in os.environ).__enter__()
    atexit.register(postgres.__exit__)
    os.environ["CUBEWEB_DATABASE_URL"] = postgres.url()

from cubeweb.settings import *  # noqa: E402, F403
from cubeweb.settings import DATABASES  # noqa: E402

if "CUBEWEB_DATABASE_URL" not in os.environ:
    # A file, since threads that share a database in memory do not lock as processes do.
    DATABASES["default"]["TEST"] = {"NAME": f"{home}/test.sqlite3"}
    # On a busy machine, the last of a hundred threads waits longer for the lock than a request would.
    DATABASES["default"]["OPTIONS"]["timeout"] = 300
NODE_URL = "https://127.0.0.1:9"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]

# Whatever a test forgets, the E2B SDK never falls back on its own hosts.
os.environ |= {"E2B_DOMAIN": "cubeweb.invalid"}
os.environ |= dict.fromkeys(("E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL"), "http://127.0.0.1:9")
