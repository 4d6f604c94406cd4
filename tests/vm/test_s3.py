import pytest

from tests.support.cluster import Cluster
from tests.support.s3 import Moto
from tests.support.seaweed import Seaweed
from tests.support.waiting import until
from tests.vm.counter import Counter, change

FILES_OF_A_PAUSE = 8  # Four of its own, and four of its snapshot.


def test_state_goes_through_s3(tmp_path):
    with Moto() as store, Cluster(tmp_path / "home", **store.settings) as cluster:
        counter = Counter(cluster)
        assert change(cluster, counter.sandbox, "pause")["state"] == "Paused"
        assert (len(store.keys()), (cluster.home / "control/states").exists()) == (FILES_OF_A_PAUSE, False)
        change(cluster, counter.sandbox, "resume")
        counter.assert_it_carries_on()
        cluster.delete(counter.sandbox)


@pytest.mark.long
def test_state_goes_through_s3_and_survives_its_outage(tmp_path):
    with (
        Seaweed(tmp_path / "weed") as store,
        Cluster(tmp_path / "home", "--nodes=2", **store.settings) as cluster,
    ):
        mover, stayer = Counter(cluster), Counter(cluster)
        assert change(cluster, mover.sandbox, "pause")["state"] == "Paused"
        assert len(store.keys()) == FILES_OF_A_PAUSE
        assert not (cluster.home / "control/states").exists()

        store.stop()
        refused = change(cluster, stayer.sandbox, "pause")
        assert (refused["reason"], "The store cannot take it" in refused["message"]) == ("PauseFailed", True)
        stayer.assert_it_carries_on()
        cluster.delete(stayer.sandbox)
        cluster.cli("cordon", mover.sandbox["node"], check=True)
        cluster.call("POST", f"sandboxes/{mover.sandbox['id']}/resume/")
        until(
            lambda: any("cannot give it back" in event["message"] for event in cluster.events(mover.sandbox))
        )

        store.start()
        mover.assert_it_carries_on()
        assert cluster.get(mover.sandbox)["node"] != mover.sandbox["node"]
        cluster.delete(mover.sandbox)
