"""What guests reach. The cluster and every host are in network namespaces that these tests made."""

import json
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cubenode.host import programs
from tests.support.cluster import Cluster
from tests.support.hosts import IS_ROOT
from tests.support.internet import MACHINE, MIRROR, MIRRORS, OTHER, PRIVATE, PUBLIC, World
from tests.support.waiting import until

SERVE = ["sh", "-c", "echo from the guest > index.html; exec python3 -m http.server 8000"]
SERVING = {"command": SERVE, "probes": {"readiness": {"tcpSocket": {"port": 8000}, "periodSeconds": 1}}}
ECHO = (
    "import socket as s; u = s.socket(type=s.SOCK_DGRAM); u.bind(('', 7))\nwhile 1: u.sendto(*u.recvfrom(99))"
)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with World(tmp_path_factory.mktemp("world")) as world:
        yield world


def cluster_in(world, home, *arguments):
    cluster = Cluster(home, f"--open-range={MIRRORS}", *arguments, inside=world.as_user)
    cluster.world = world
    return cluster


@pytest.fixture(scope="module")
def own_cluster(world, tmp_path_factory):
    with cluster_in(
        world, tmp_path_factory.mktemp("network") / "home", "--nodes=2", f"--port-address={MACHINE}"
    ) as it:
        yield it


@pytest.fixture
def cluster(own_cluster):
    yield own_cluster
    own_cluster.delete_all()


def reached(cluster, sandbox, *hosts):
    """Those whose web server answers. What is forbidden is refused at once."""
    script = 'for host; do curl -so /dev/null "$host" && echo "$host"; done; true'
    return cluster.execute(sandbox, "bash", "-c", script, "bash", *hosts, timeout=120)["stdout"].split()


def in_node(cluster, node, *command):
    enter = cluster.world.network_of(cluster.enclosure(node).pid)
    return subprocess.run(
        [*enter, programs.find(command[0]), *command[1:]], capture_output=True, text=True, check=True
    ).stdout


def assert_the_usual_reach(cluster):
    guest = cluster.create(node_name="node-1")
    neighbour = cluster.reaches(cluster.submit(node_name="node-1", **SERVING), "Running", ready=True)
    gateway = cluster.shell(guest, "ip route show default").split()[2]
    cluster.shell(guest, f"sudo ip route add {neighbour['address']} via {gateway}")
    uplink = in_node(cluster, "node-1", "ip", "route", "show", "default").split()[2]
    forbidden = [
        MACHINE,
        PRIVATE,
        "sneaky.public.test",
        gateway,
        uplink,
        f"{neighbour['address']}:8000",
        "none.test",
    ]
    assert reached(cluster, guest, "public.test", OTHER, MIRROR, *forbidden) == ["public.test", OTHER, MIRROR]
    assert cluster.shell(guest, "curl -s public.test") == f"hello {MACHINE}"
    return guest, neighbour


def test_a_guest_reaches_the_outside_and_nothing_near(cluster):
    guest, neighbour = assert_the_usual_reach(cluster)
    assert cluster.shell(guest, "RES_OPTIONS=use-vc getent ahostsv4 other.test").split()[0] == OTHER
    cluster.shell(guest, f"sudo ip address add {neighbour['address']}/32 dev eth0")
    before = cluster.network_table("node-1", "snmp").splitlines()[1].split()[6]
    assert (
        cluster.execute(guest, "curl", "-m3", "--interface", neighbour["address"], PUBLIC)["exit_code"] == 28
    )
    assert cluster.network_table("node-1", "snmp").splitlines()[1].split()[6] == before  # ForwDatagrams


def test_the_rules_cover_the_ranges_that_no_test_may_send_to(cluster):
    cluster.create(node_name="node-1")
    private = in_node(cluster, "node-1", "nft", "list", "set", "inet", "cubeweb", "private")
    assert {"169.254.0.0/16", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10"} <= set(
        re.findall(r"[\d./]+", private)
    )
    for chain in ("input", "forward"):
        assert "meta nfproto ipv6 drop" in in_node(
            cluster, "node-1", "nft", "list", "chain", "inet", "cubeweb", chain
        )
    assert " cw" not in in_node(cluster, "node-1", "ip", "-6", "-oneline", "address")


@pytest.mark.long
def test_a_build_installs_packages_with_apt_and_pip(cluster):
    sources = {"path": "/etc/apt/sources.list", "content": "deb [trusted=yes] http://public.test/ ./\n"}
    env = {"PIP_INDEX_URL": "http://index.public.test/simple", "PIP_TRUSTED_HOST": "index.public.test"}
    cluster.call("POST", "templates/", {"name": "mirrored", "files": [sources], "env": env})
    cluster.said("build", "equipped", "--from=mirrored", "--package=greeter", "--pip=greeting", timeout=900)
    said = cluster.said("run", "equipped", "--", "sh", "-c", "cat /greeter.txt; python3 -m greeting")
    assert said == "installed by apt\ninstalled by pip\n"


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        (["--offline"], []),
        ([f"--deny={PUBLIC}"], ["other.test", OTHER]),
        ([f"--allow={OTHER},{PRIVATE}"], [OTHER]),
        (["--allow=*.public.test"], ["index.public.test", PUBLIC]),
        ([f"--allow={PUBLIC}", "--deny=203.0.113.0/24"], ["index.public.test", PUBLIC, "other.test", OTHER]),
    ],
)
def test_a_policy_holds_from_the_start(cluster, options, wanted):
    cluster.said("run", "box", "--image=base", "--wait", *options)
    hosts = ["index.public.test", PUBLIC, "other.test", OTHER, PRIVATE, "sneaky.public.test"]
    assert reached(cluster, {"id": "box"}, *hosts) == wanted


def test_a_policy_changes_while_it_runs_and_follows_it(cluster):
    guest = cluster.create()
    hold = f"exec 3<>/dev/tcp/{PUBLIC}/80; echo open; read; printf 'GET / HTTP/1.0\\n\\n' >&3; cat <&3"
    with cluster.spawn_cli("exec", "-i", guest["id"], "--", "bash", "-c", hold) as caller:
        assert caller.stdout.readline() == b"open\n"
        cluster.said("network", guest["id"], "--allow=other.test")
        assert b"hello" not in caller.communicate(b"\n")[0]
    assert reached(cluster, guest, PUBLIC, OTHER, "public.test", "other.test") == ["other.test"]

    worker = cluster.worker(guest["node"])
    worker.kill()
    until(lambda: cluster.api.post(f"sandboxes/{guest['id']}/exec/", json={"command": ["true"]}).is_success)
    until(lambda: reached(cluster, guest, OTHER))
    assert reached(cluster, guest, PUBLIC) == []
    cluster.said("drain", guest["node"])
    cluster.said("uncordon", guest["node"])
    assert reached(cluster, guest, PUBLIC, "other.test") == ["other.test"]
    cluster.said("network", guest["id"])
    assert reached(cluster, guest, PUBLIC) == [PUBLIC]


@pytest.mark.parametrize(
    "transfer",
    [f"curl -s {PUBLIC}/large", f"head -c 1M /dev/zero | curl -sH Expect: --data-binary @- {PUBLIC}"],
)
def test_nothing_passes_faster_than_the_cap(cluster, transfer):
    guest = cluster.create(network={"bandwidth": "128Ki"})
    began = time.monotonic()
    cluster.shell(guest, f"{transfer} > /dev/null")
    assert time.monotonic() - began > (1024 - 2 * 128) / 128  # Less what its bucket holds at first.


def assert_host_ports_work(world, cluster):
    ports = [
        {"hostPort": 8080, "containerPort": 8000},
        {"hostPort": 7007, "containerPort": 7, "protocol": "UDP"},
    ]
    server = cluster.reaches(
        cluster.submit(node_name="node-1", host_ports=ports, **SERVING), "Running", ready=True
    )
    assert world.fetch(f"http://{MACHINE}:8080/", from_outside=True) == "from the guest\n"
    assert reached(cluster, cluster.create(), f"{MACHINE}:8080") == []
    ask = f"exec 3<>/dev/udp/{MACHINE}/7007; echo ping >&3; timeout 1 head -c4 <&3"
    with cluster.spawn_cli("exec", server["id"], "-u", "root", "--", "python3", "-c", ECHO) as echo:
        until(
            lambda: subprocess.run([*world.outside, "bash", "-c", ask], capture_output=True).stdout == b"ping"
        )
        echo.kill()
    cluster.delete(server)
    assert world.fetch(f"http://{MACHINE}:8080/", from_outside=True) == ""
    taken = cluster.submit(node_name="node-1", host_ports=[{"hostPort": 80, "containerPort": 8000}])
    until(lambda: any("Address already in use" in it["message"] for it in cluster.events(taken)))
    assert world.fetch(f"http://{MACHINE}/", from_outside=True).startswith("hello")


def test_host_ports(world, cluster):
    assert_host_ports_work(world, cluster)


@pytest.mark.parametrize("count", [12, pytest.param(200, marks=pytest.mark.long)])
def test_creates_and_deletes_leave_no_tap_rule_or_address(world, cluster, count):
    def traces():
        commands = (["nft", "--terse", "list", "ruleset"], ["ip", "address"], ["ip", "route"])
        listening = world.run("ss", "-Hltun").split()
        return [in_node(cluster, node, *it) for node in ("node-1", "node-2") for it in commands], sorted(
            listening
        )

    def create_and_delete(number):
        policy = [{}, {"offline": True}, {"allow": ["public.test"], "bandwidth": "1Mi"}][number % 3]
        ports = [{"hostPort": 20000 + number, "containerPort": 80}] * (number % 2)
        cluster.delete(cluster.create(network=policy, host_ports=ports))

    cluster.end_pool()
    before = traces()
    cluster.set_pool(2, 2)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(create_and_delete, range(count)))
    cluster.end_pool()
    assert traces() == before


@pytest.mark.long
def test_a_server_uses_the_kernels_forwarding(tmp_path):
    with World(tmp_path) as world:
        cluster = cluster_in(world, tmp_path / "home", "--uplink=kernel")
        if not IS_ROOT:
            assert b"needs root" in cluster.cli("up", "--uplink=kernel").stderr
            return
        with cluster:
            assert not cluster.processes("slirp4netns")
            assert_the_usual_reach(cluster)
            assert_host_ports_work(world, cluster)
            cluster.delete_all()
        assert world.run(programs.find("nft"), "list", "ruleset") == ""
        assert [it["ifname"] for it in json.loads(world.run(programs.find("ip"), "-j", "link"))] == [
            "lo",
            "wire",
        ]
