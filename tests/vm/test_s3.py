from tests.support.cluster import Cluster
from tests.support.seaweed import Seaweed
from tests.support.waiting import until
from tests.vm.counter import Counter, change


def test_state_goes_through_s3_and_survives_its_outage(tmp_path):
    with (
        Seaweed(tmp_path / "weed") as store,
        Cluster(tmp_path / "home", "--nodes=2", **store.settings) as cluster,
    ):
        mover, stayer = Counter(cluster), Counter(cluster)
        assert change(cluster, mover.sandbox, "pause")["state"] == "Paused"
        assert len(store.keys()) == 7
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
