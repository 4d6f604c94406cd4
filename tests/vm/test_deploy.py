"""The files of deploy/, as they are, on a host of their own: the units' commands behind the proxy."""

import configparser
import contextlib
import json
import shlex
import subprocess
import sys

import pytest

from tests.support import nginx
from tests.support.cluster import CHECKOUT, CUBEWEB, clean_environment
from tests.support.fleet import Redis
from tests.support.homes import Machine
from tests.support.hosts import Host, free_ports
from tests.support.html import parsed
from tests.support.nginx import SITE
from tests.support.oidc import Provider
from tests.support.postgres import Postgres, pgbouncer
from tests.support.waiting import until

DEPLOY = CHECKOUT / "deploy"
UNITS = ["web@", "web@", "scheduler@", "clock", "builder"]
WATCH = f"""import socket, ssl, sys
from websockets.sync.client import connect
connection = socket.create_connection(("127.0.0.1", 443))
trust = ssl.create_default_context(cafile=sys.argv[1])
options = {{"origin": "https://{SITE}", "additional_headers": {{"Cookie": sys.stdin.read()}}}}
with connect("wss://{SITE}/ws/live/", sock=connection, ssl=trust, **options) as live:
    live.send('{{"url": "/queue/"}}')
    while "nodes a" not in live.recv(90):
        pass
"""


def service(unit):
    (file := configparser.ConfigParser(interpolation=None)).read(DEPLOY / f"cubeweb-{unit}.service")
    return file["Service"]


def command_of(unit):
    assert service(unit)["ProtectHome"] == "tmpfs", "with a home that it may not read, libpq cannot use TLS"
    return [*CUBEWEB, *shlex.split(service(unit)["ExecStart"])[1:]]


def test_the_nodes_unit_asks_for_the_cpu_controller():
    assert "CPUWeight" in service("node"), "without it, VMs get no CPU limits unless somebody is logged in"


def test_the_control_plane_runs_as_deployed(tmp_path):
    with contextlib.ExitStack() as held:
        host, postgres = held.enter_context(Host.new()), held.enter_context(Postgres())
        (redis := Redis(host, tmp_path)).start()
        held.callback(redis.stop)
        lines = (DEPLOY / "control.env").read_text().splitlines()
        given = dict(it.split("=", 1) for it in lines if it and not it.startswith("#"))
        given |= {
            "CUBEWEB_HOME": tmp_path / "home",
            "XDG_CACHE_HOME": tmp_path / "cache",
            "CUBEWEB_REDIS_URL": redis.url,
        }
        provider = held.enter_context(Provider(tmp_path, f"https://{SITE}/login/sso/callback/", host.as_user))
        given |= provider.settings | {
            "CUBEWEB_OIDC_GROUPS": '{"ml": "default:member"}',
            "NO_PROXY": "127.0.0.1",
        }
        given |= {"CUBEWEB_DATABASE_URL": held.enter_context(pgbouncer(postgres))}
        env = clean_environment(**given | {"CUBEWEB_SECRET_KEY": "0123456789" * 6})

        def cubeweb(*words):
            result = subprocess.run(
                [*host.as_user, *CUBEWEB, *words], env=env, capture_output=True, text=True
            )
            assert result.returncode == 0, result.stderr
            return result.stdout.strip()

        def fetch(path, *options):
            known = [
                "--cacert",
                tmp_path / "fullchain.pem",
                "--resolve",
                f"{SITE}:443:127.0.0.1",
                "--noproxy",
                "*",
            ]
            jar = ["-b", tmp_path / "cookies", "-c", tmp_path / "cookies", "-e", f"https://{SITE}/"]
            command = [*host.as_root, "curl", "-s", *known, *jar, *options, f"https://{SITE}{path}"]
            return subprocess.run(command, capture_output=True, text=True).stdout

        bearer = f"Authorization: Bearer {cubeweb('migrate', '--print-token')}"
        assert "no issues" in cubeweb("manage", "check", "--deploy", "--fail-level=WARNING")
        commands = [[*host.as_user, *command_of(it)] for it in UNITS]
        for command in [
            *commands,
            [*host.as_root, *nginx.command(tmp_path)],
        ]:
            held.callback(held.enter_context(subprocess.Popen(command, env=env, cwd="/")).terminate)
        token = until(lambda: parsed(fetch("/login/")).find(attrs={"name": "csrfmiddlewaretoken"}))["value"]
        password = (tmp_path / "home/admin-password").read_text().strip()
        fetch("/login/", "-d", f"username=admin&password={password}&csrfmiddlewaretoken={token}")
        assert "Overview" in fetch("/")

        assert json.loads(fetch("/api/v1/sandboxes/", "-H", bearer, "-d", "{}"))["state"] == "Pending"
        cookies = [
            it.split("\t")[-2:] for it in (tmp_path / "cookies").read_text().splitlines() if "__Host-" in it
        ]
        host.run(
            sys.executable, "-c", WATCH, tmp_path / "fullchain.pem", stdin="; ".join(map("=".join, cookies))
        )
        assert (
            json.loads(fetch("/api/v1/join-tokens/", "-H", bearer, "-d", "{}"))["url"]
            == f"https://{SITE}:8443"
        )
        assert "default" in fetch(
            "/admin/accounts/token/add/"
        )  # Django reads a form's choices with a cursor.
        assert "Saved" in cubeweb("backup", tmp_path / "backup.zip")

        def log_in_anew(path, *options):
            (tmp_path / "cookies").unlink()
            token = parsed(fetch("/login/")).find(attrs={"name": "csrfmiddlewaretoken"})["value"]
            page = fetch(path, "-L", *options, *(["-d", f"csrfmiddlewaretoken={token}"] if options else []))
            return page, json.loads(fetch("/api/v1/whoami/")).get("user")

        provider.expects("s1", preferred_username="dev", groups=["ml"])
        assert log_in_anew("/login/sso/")[1] == "dev"
        own = [it.split("\t") for it in (tmp_path / "cookies").read_text().splitlines() if "cubeweb-" in it]
        assert {(it[3], it[5][:7]) for it in own} == {("TRUE", "__Host-")}
        for _ in range(5):
            assert log_in_anew("/login/", "-d", "username=admin&password=wrong")[1] is None
        page, user = log_in_anew("/login/", "-d", f"username=admin&password={password}")
        assert ("Too many failed logins" in page, user) == (True, None)
        assert log_in_anew(cubeweb("auth", "link").removeprefix(f"https://{SITE}"), "-d", "a=b")[1] == "admin"


@pytest.mark.long
def test_a_redis_in_cluster_mode_is_refused_at_the_start(tmp_path):
    port, bus = free_ports(2)
    command = [
        "redis-server",
        "--bind",
        "127.0.0.1",
        "--port",
        str(port),
        "--cluster-enabled",
        "yes",
        "--cluster-port",
        str(bus),
    ]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as redis:
        try:
            assert any("Ready to accept" in it for it in redis.stdout)
            urls = {
                "CUBEWEB_REDIS_URL": f"redis://127.0.0.1:{port}/0",
                "CUBEWEB_DATABASE_URL": "postgresql:///unused",
            }
            machine = Machine(tmp_path / "home", **urls)
            for words in (("up", "--nodes=0", "--port=0"), ("serve", "scheduler")):
                assert "runs in cluster mode" in machine.refusal(*words)
        finally:
            redis.kill()
