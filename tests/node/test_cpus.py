"""The CPU that guests get: from this machine's QEMU under emulation, and from made-up machines for KVM."""

import subprocess

import pytest

from cubenode.errors import NodeError
from cubenode.vm.cpus import AMD, INTEL, Catalog
from cubespec.platforms import X86_64_V3

OLD = {"sse2", "aes"}


@pytest.fixture(scope="module")
def emulated():
    return Catalog.of_this_machine("tcg")


def machine(vendor, has):
    models = {
        "Westmere-v1": OLD,
        "Haswell-v2": OLD | X86_64_V3 | {"pcid"},
        "EPYC-v1": OLD | X86_64_V3,
        "max": has,
    }
    known = dict.fromkeys(has.union(*models.values(), {"avx512f"}), False)
    expansions = {name: known | dict.fromkeys(it, True) | {"vendor": vendor} for name, it in models.items()}
    return Catalog("kvm", expansions, {name: it - has for name, it in models.items()})


@pytest.mark.parametrize(
    ("text", "has", "lacks"),
    [
        (None, X86_64_V3, {"adx"}),
        ("host", X86_64_V3 | {"adx"}, {"svm"}),
        ("Westmere", {"aes"}, {"avx"}),
        ("Haswell", X86_64_V3, set()),
        ("Westmere,+movbe,-aes", {"movbe"}, {"aes"}),
        ("adx=on, sse4_2=on, avx2=off", {"adx", "avx"}, {"avx2"}),
    ],
)
def test_qemu_accepts_exactly_the_cpu_that_was_chosen(emulated, text, has, lacks):
    cpu = emulated.choose(text).cpu
    assert (has - set(cpu.features), lacks & set(cpu.features)) == (set(), set())
    command = [
        "qemu-system-x86_64",
        "-machine",
        "microvm",
        "-cpu",
        emulated.argument(cpu),
        "-S",
        "-nodefaults",
    ]
    started = subprocess.run(
        [*command, "-display", "none", "-monitor", "stdio"], input=b"quit\n", capture_output=True
    )
    assert (started.returncode, started.stderr) == (0, b"")


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("Haswell,+avx512f", "emulation lacks avx512f"),
        ("Skylake-Server", "avx512f"),
        ("Haswel", "did you mean Haswell?"),
        ("host,+avx3", "QEMU knows no feature 'avx3'"),
        ("host,vendor=Mine", "write a feature as +NAME or -NAME"),
    ],
)
def test_what_the_machine_lacks_is_refused(emulated, text, says):
    with pytest.raises(NodeError) as refusal:
        emulated.choose(text)
    assert says in str(refusal.value)


@pytest.mark.parametrize(
    ("vendor", "model", "recommended"),
    [
        (INTEL, "Haswell-v2", {"pcid", "spec-ctrl", "ssbd", "md-clear"}),
        (AMD, "EPYC-v1", {"ibpb", "amd-ssbd"}),
    ],
)
def test_under_kvm_guests_get_their_vendors_model_and_mitigations(vendor, model, recommended):
    has = OLD | X86_64_V3 | recommended
    choice = machine(vendor, has | {"avx512f", "vmx"}).choose(None)
    assert (choice.cpu.model, choice.cpu.vendor, set(choice.cpu.features), choice.notice) == (
        model,
        vendor,
        has,
        "",
    )


def test_nothing_is_left_out_without_a_notice():
    choice = machine(INTEL, OLD | X86_64_V3 - {"avx2"}).choose(None)
    assert (set(choice.cpu.features), "no x86-64-v3, as this machine lacks avx2" in choice.notice) == (
        OLD,
        True,
    )
    without_pcid = machine(INTEL, OLD | X86_64_V3)
    assert "goes without pcid" in without_pcid.choose("Haswell-v2").notice
    with pytest.raises(NodeError, match="this machine lacks pcid"):
        without_pcid.choose("Haswell-v2,+pcid")
