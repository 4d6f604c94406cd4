"""A private PostgreSQL, on a Unix socket in a folder of its own."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import quote

from tests.support.waiting import until

NOBODY = 65534


def program(name):
    newest = max(
        Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), key=lambda it: int(it.parts[-3]), default=None
    )
    return str(newest or shutil.which(name) or name)


class Postgres:
    def __init__(self, *, durable=False):
        self._durable = durable

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="cubeweb-postgres-", dir="/tmp"))
        self.as_owner = ["setpriv", "--pdeathsig=QUIT"]
        if os.geteuid() == 0:  # It refuses to run as root.
            os.chown(self.folder, NOBODY, NOBODY)
            self.as_owner += [f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
        options = ["--username=cubeweb", "--auth=trust", "--encoding=UTF8", "--locale=C.UTF-8", "--no-sync"]
        subprocess.run(
            [*self.as_owner, program("initdb"), *options, self.folder / "data"],
            check=True,
            capture_output=True,
            cwd="/",
        )
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def url(self, name="postgres"):
        return f"postgresql://cubeweb@{quote(str(self.folder), safe='')}/{name}"

    def start(self):
        settings = ["listen_addresses=", f"unix_socket_directories={self.folder}", "max_connections=200"]
        settings += [] if self._durable else ["fsync=off"]
        command = [
            *self.as_owner,
            program("postgres"),
            "-D",
            self.folder / "data",
            *(f"--{it}" for it in settings),
        ]
        with (self.folder / "log").open("a") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, cwd="/", start_new_session=True)
        until(lambda: subprocess.run([program("pg_isready"), "-q", "-h", self.folder]).returncode == 0)

    def stop(self):
        """At once, as in a crash: the next start recovers from its log."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()


@contextlib.contextmanager
def pgbouncer(postgres):
    """In transaction mode, and otherwise with its defaults.

    Yields the URL. Clients soon share connections.
    """
    (folder := postgres.folder / "pgbouncer").mkdir()
    folder.chmod(0o777)
    (folder / "ini").write_text(
        f"[databases]\npostgres = host={postgres.folder} user=cubeweb\n[pgbouncer]\nunix_socket_dir = "
        f"{folder}\n"
        "listen_port = 5432\nauth_type = any\npool_mode = transaction\nserver_round_robin = "
        "1\nmin_pool_size = 5\n"
        "max_client_conn = 300\n"
    )
    with subprocess.Popen(
        [*postgres.as_owner, "/usr/sbin/pgbouncer", "--quiet", folder / "ini"], cwd="/"
    ) as process:
        try:
            until((folder / ".s.PGSQL.5432").exists)
            yield f"postgresql://cubeweb@{quote(str(folder), safe='')}/postgres"
        finally:
            process.kill()
