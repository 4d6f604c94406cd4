"""Real clusters, with real virtual machines."""

import pytest

from cubeweb import env_file
from cubeweb.home import Home
from tests.support.browser import chromium, logged_in
from tests.support.cluster import SMALL_POOL, Cluster

QUICK_HEARTBEATS = {"CUBEWEB_HEARTBEAT_SECONDS": 1, "CUBEWEB_NODE_GRACE_SECONDS": 12}


# These build images, and come first so that no worker is left alone with one at the end.
SLOWEST = ("test_code_interpreter", "test_containers", "test_upgrade")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda it: it.path.stem not in SLOWEST)
    for item in items:
        if item.path.parent.name == "vm":
            item.add_marker(pytest.mark.vm)


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory):
    """Its home is hard on purpose: long, with spaces and quotes, under a folder that QEMU cannot enter."""
    parent = tmp_path_factory.mktemp("shared")
    parent.chmod(0o700)
    home = parent / ('a state folder\'s "näme", with $pecial <characters> ' + "and a long tail " * 8)
    capacity = ("--node-cpu=2", "--node-memory=4Gi", "--node-disk=200Gi")
    with Cluster(
        home,
        "--nodes=2",
        *capacity,
        CUBEWEB_AUTOSCALE_SECONDS=1,
        CUBEWEB_WEBHOOK_RANGES="127.0.0.1",
        **QUICK_HEARTBEATS,
    ) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    yield shared_cluster
    shared_cluster.delete_all()


@pytest.fixture
def no_pool(shared_cluster):
    shared_cluster.end_pool()
    yield
    shared_cluster.set_pool(*SMALL_POOL)


@pytest.fixture(scope="module")
def box(shared_cluster):
    """One sandbox for all of a module's tests, which use `shared_cluster` so that it stays."""
    yield shared_cluster.create(env={"GREETING": "hello"})
    shared_cluster.delete_all()


@pytest.fixture
def sdk(cluster, monkeypatch):
    """The E2B SDK's variables, as sourcing the cluster's file sets them."""
    for name, value in env_file.read(Home(cluster.home)).items():
        if name.startswith("E2B_"):
            monkeypatch.setenv(name, value)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, cluster):
    with logged_in(browser, cluster) as page:
        yield page
