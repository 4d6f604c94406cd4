"""Saved state goes to the nodes that can provide what its VM ran with."""

import pytest

from apps.accounts.actors import CLUSTER
from apps.sandboxes.actions.pausing import pause_sandbox, resume_sandbox
from apps.sandboxes.actions.snapshots import take_snapshot
from apps.sandboxes.for_nodes.orders import order_for
from apps.sandboxes.stranding import states_by_qemu
from tests.support.fakes import change_node, fake_node, fake_state, fresh, report, where

INTEL, AMD = "GenuineIntel", "AuthenticAMD"
RELEASE = "kvm, Westmere, QEMU 7.2, VM shape 2"
CPU = {"model": "Haswell-v2", "vendor": INTEL, "features": ["avx2", "spec-ctrl"]}
PLATFORM = {"accelerator": "kvm", "qemu": "QEMU 7.2", "shape": 3, "cpu": CPU}


def support(**differences):
    usual = {"accelerator": "kvm", "qemu": "QEMU 7.2", "shapes": [2, 3], "vendor": INTEL}
    return usual | {"features": CPU["features"], "models": [["Westmere", []]]} | differences


@pytest.fixture
def paused_on(running):
    def pause(node, platform):
        pause_sandbox(CLUSTER, sandbox := running("job"))
        state = fake_state(fresh(sandbox)) | ({"format": 2, "platform": platform} if platform else {})
        report(sandbox, "saved", pause=1, saved=state)
        change_node(node, cordoned=True)
        return report(sandbox, "stopped")

    return pause


def why_not(api, sandbox, schedule):
    resume_sandbox(CLUSTER, sandbox)
    schedule()
    if where(sandbox) == ("Starting", "other"):
        return None
    return api.get("/api/v1/sandboxes/job/decisions/").content.decode()


@pytest.mark.parametrize(
    ("other", "why"),
    [
        (support(features=["avx2", "avx512f", "spec-ctrl"]), None),
        (support(vendor=AMD), "saved on GenuineIntel; is AuthenticAMD"),
        (support(features=["spec-ctrl"]), "its CPU lacks avx2"),
        (support(qemu="QEMU 10.0"), "saved with QEMU 7.2; has QEMU 10.0"),
        (support(accelerator="tcg", vendor=""), "saved under kvm; has tcg"),
        (support(shapes=[2]), "VM shape 3"),
        (None, "saved on kvm, Haswell-v2"),
    ],
)
def test_a_state_needs_its_vms_cpu_whatever_the_nodes_own_is(api, paused_on, schedule, other, why):
    sandbox = paused_on(fake_node("first", support=support(), platform="changed since"), PLATFORM)
    fake_node(
        "other", support=other, platform="kvm, Haswell-v2, QEMU 7.2, VM shape 3" if not other else "any"
    )
    said = why_not(api, sandbox, schedule)
    assert why in said if why else said is None


@pytest.mark.parametrize(
    ("other", "why"),
    [
        (support(features=["spec-ctrl"]), None),
        (None, None),
        (support(vendor=AMD), "saved on GenuineIntel; is AuthenticAMD"),
        (support(features=[], models=[["Westmere", ["spec-ctrl"]]]), "its CPU lacks spec-ctrl"),
        (support(models=[]), "cannot provide the CPU Westmere"),
    ],
)
def test_a_state_of_the_release_needs_what_its_node_gave_it(api, paused_on, schedule, other, why):
    sandbox = paused_on(fake_node("first", platform=RELEASE), None)
    fake_node("first", support=support(), platform="upgraded")
    fake_node("other", support=other, platform="upgraded" if other else RELEASE)
    said = why_not(api, sandbox, schedule)
    assert why in said if why else said is None


def test_where_no_node_can_load_it_the_way_out_is_named_and_works(api, paused_on, schedule):
    sandbox = paused_on(fake_node("first", support=support()), PLATFORM)
    take_snapshot(CLUSTER, sandbox, "kept")
    assert states_by_qemu() == {"QEMU 7.2": 2}
    _, other = (fake_node(it, support=support(qemu="QEMU 10.0")) for it in ("first", "other"))
    assert why_not(api, sandbox, schedule)
    assert "`cubeweb resume --from-disk` and other fits" in fresh(sandbox).suggestion

    heir = api.post("/api/v1/sandboxes/", {"snapshot": "kept", "from_disk": True}).json()
    api.post("/api/v1/sandboxes/job/rollback/", {"snapshot": "kept", "from_disk": True})
    schedule()
    assert [order_for(other, it).from_disk for it in (heir["id"], sandbox.pk)] == [True, True]
    assert "only with a snapshot" in api.post("/api/v1/sandboxes/", {"from_disk": True}).json()["message"]
