"""Chooses the CPU that guests see, from what QEMU says that this machine can provide."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from cubenode.errors import NodeError
from cubenode.host import programs
from cubespec.placement.base import advise
from cubespec.platforms import X86_64_V3, Accelerator, GuestCpu

HOST = "host"
EVERYTHING = "max"  # QEMU's model with all that the accelerator has. Under KVM it is the same as `host`.
INTEL, AMD = "GenuineIntel", "AuthenticAMD"
# A model's plain name stands for its newest version, which changes with QEMU, so these name theirs.
V3_MODELS = {INTEL: "Haswell-v2", AMD: "EPYC-v1"}
FALLBACK_MODEL = "Westmere-v1"
# From "Important CPU features" in QEMU's manual. `mds-no`, `taa-no` and `tsx-ctrl` need `arch-capabilities`.
RECOMMENDED = {
    INTEL: "arch-capabilities md-clear mds-no pcid pdpe1gb spec-ctrl ssbd stibp taa-no tsx-ctrl",
    AMD: "amd-no-ssb amd-ssbd amd-stibp ibpb pdpe1gb stibp virt-ssbd",
}
# No program needs these, and few machines have all that a model lists.
OPTIONAL = frozenset(
    f"""{" ".join(RECOMMENDED.values())} fxsr-opt hle invpcid monitor npt nrip-save osvw perfctr-core rtm
    topoext tsc-deadline vme x2apic xsaveerptr""".split()
)
# A guest that runs VMs of its own can reach much more of the host's kernel.
NESTED_VIRTUALIZATION = frozenset({"svm", "vmx"})
# With it, Linux and glibc copy memory with an instruction that is emulated a byte at a time.
SLOW_WHEN_EMULATED = frozenset({"erms"})
_FLAG = re.compile(r"([+-])([\w.-]+)|([\w.-]+)=(on|off)", re.ASCII)

Query = Callable[..., Any]


@dataclass(frozen=True)
class Choice:
    cpu: GuestCpu
    notice: str = ""


def parse(text: str) -> tuple[str, dict[str, bool]]:
    """A model and its flags, as in `Haswell,+aes,-rtm`. With no model, the flags change the default CPU."""
    words = [word.strip() for word in text.split(",")]
    model, flags = "" if _FLAG.fullmatch(words[0]) else words.pop(0), {}
    for word in words:
        if not (flag := _FLAG.fullmatch(word)):
            raise NodeError(f"--guest-cpu: write a feature as +NAME or -NAME, not {word[:80]!r}")
        flags[_spelling(flag[2] or flag[3])] = flag[1] == "+" or flag[4] == "on"
    return model, flags


def _spelling(feature: str) -> str:
    """QEMU's own, for the spelling of /proc/cpuinfo too."""
    return {"sse3": "pni", "sse4_1": "sse4.1", "sse4_2": "sse4.2"}.get(feature, feature).replace("_", "-")


def _features(expansion: Mapping[str, Any]) -> frozenset[str]:
    return frozenset(name for name, value in expansion.items() if value is True)


def _expansion_request(model: str, **flags: bool) -> dict[str, Any]:
    return {"type": "static", "model": {"name": model, "props": flags}}


def _ask_qemu(accelerator: Accelerator, requests: Iterable[tuple[str, dict[str, Any]]]) -> list[Any]:
    """The answers of a QEMU that runs no guest. The machine type decides what a model's name stands for."""
    lines = [("qmp_capabilities", {}), *requests, ("quit", {})]
    said = programs.run(
        "qemu-system-x86_64",
        *("-machine", "microvm", "-accel", accelerator, "-S", "-nodefaults", "-no-user-config"),
        *("-display", "none", "-qmp", "stdio"),
        stdin="".join(json.dumps({"execute": name, "arguments": given}) + "\n" for name, given in lines),
    )
    replies = [it for it in map(json.loads, said.splitlines()) if it.keys() & {"return", "error"}]
    return [reply.get("return") for reply in replies[1 : len(lines) - 1]]


class Catalog:
    """The CPU models that QEMU knows, and the features that this machine can give them."""

    def __init__(
        self,
        accelerator: Accelerator,
        expansions: Mapping[str, Mapping[str, Any]],
        unavailable: Mapping[str, Iterable[str]],
    ) -> None:
        self.accelerator = accelerator
        self._expansions = expansions
        # Even the fullest model leaves out some features that others ask for.
        self.features = frozenset[str]().union(
            *(_features(expansion) - set(unavailable[name]) for name, expansion in expansions.items())
        )
        self.vendor: str = expansions[EVERYTHING]["vendor"] if accelerator == "kvm" else ""

    @classmethod
    def of_this_machine(cls, accelerator: Accelerator) -> "Catalog":
        (definitions,) = _ask_qemu(accelerator, [("query-cpu-definitions", {})])
        unavailable = {it["name"]: it.get("unavailable-features", ()) for it in definitions}
        names = [name for name in unavailable if name not in (HOST, "base")]
        answers = _ask_qemu(
            accelerator, [("query-cpu-model-expansion", _expansion_request(it)) for it in names]
        )
        expansions = {name: it["model"]["props"] for name, it in zip(names, answers, strict=True) if it}
        return cls(accelerator, expansions, unavailable)

    def usable_models(self) -> dict[str, frozenset[str]]:
        """Each with the optional features that it goes without here."""
        lacks = {name: self._listed(name) - self.features for name in self._expansions}
        return {name: lacking for name, lacking in lacks.items() if lacking <= OPTIONAL}

    def choose(self, text: str | None) -> Choice:
        """For `--guest-cpu`."""
        model, flags = parse(text or "")
        choice = self._named(model, flags) if model else self._default()
        known = [name for name, value in self._expansions[EVERYTHING].items() if isinstance(value, bool)]
        for name in flags.keys() - set(known):
            raise NodeError(f"--guest-cpu: QEMU knows no feature {name!r}; {advise(name, known)}")
        features = {name for name in {*choice.cpu.features, *flags} if flags.get(name, True)}
        if lacking := sorted(features - self.features):
            where = "this machine" if self.vendor else "emulation"
            raise NodeError(
                f"--guest-cpu {text}: {where} lacks {', '.join(lacking)}. Choose another CPU, "
                f"or turn each of those off, as in {model or HOST},-{lacking[0]}"
            )
        return Choice(self._cpu(choice.cpu.model, features), choice.notice)

    def as_available(self, model: str) -> GuestCpu:
        """The CPU that QEMU makes of a model here when nothing is enforced."""
        return self._cpu(model, self._listed(model) & self.features)

    def argument(self, cpu: GuestCpu) -> str:
        """For QEMU's `-cpu`. With `enforce` it refuses to start without any of the features."""
        listed, wanted = self._listed(cpu.model), set(cpu.features)
        words = [EVERYTHING if cpu.model == HOST else cpu.model, f"vendor={cpu.vendor}"]
        words += [f"{name}={'on' if name in wanted else 'off'}" for name in sorted(listed ^ wanted)]
        # The width of the host's addresses would tie the VM to hosts with the same.
        return ",".join([*words, "host-phys-bits=off", "enforce=on"])

    def _expansion(self, model: str) -> Mapping[str, Any]:
        if (expansion := self._expansions.get(EVERYTHING if model == HOST else model)) is None:
            names = [HOST, *(name for name in self._expansions if not re.search(r"-v\d+$", name))]
            raise NodeError(f"QEMU knows no CPU model {model[:80]!r}; {advise(model, names)}")
        return expansion

    def _listed(self, model: str) -> frozenset[str]:
        return _features(self._expansion(model))

    def _cpu(self, model: str, features: Iterable[str]) -> GuestCpu:
        return GuestCpu(model=model, vendor=self._expansion(model)["vendor"], features=tuple(features))

    def _default(self) -> Choice:
        model, notice = V3_MODELS.get(self.vendor, V3_MODELS[INTEL]), ""
        if lacking := sorted(X86_64_V3 - self.features):
            model = FALLBACK_MODEL
            notice = (
                f"Guests get no x86-64-v3, as this machine lacks {', '.join(lacking)}. "
                "Programs that need it end with an illegal instruction."
            )
        wanted = self._listed(model) | set(RECOMMENDED.get(self.vendor, "").split())
        unwanted = NESTED_VIRTUALIZATION | (frozenset() if self.vendor else SLOW_WHEN_EMULATED)
        return Choice(self._cpu(model, (wanted & self.features) - unwanted), notice)

    def _named(self, model: str, flags: Mapping[str, bool]) -> Choice:
        listed = self._listed(model) - NESTED_VIRTUALIZATION
        left_out = (listed & OPTIONAL) - self.features - flags.keys()
        recommended = set(RECOMMENDED.get(self.vendor, "").split()) & self.features
        notice = f"Guests' {model} goes without {', '.join(sorted(left_out))}, which no program needs."
        return Choice(self._cpu(model, (listed - left_out) | recommended), notice if left_out else "")


def of_running_vm(argument: str, query: Query) -> GuestCpu:
    """Asks the VM's own QEMU, which may be older than this worker. `argument` is its `-cpu`."""
    model, *words = argument.split(",")
    flags = {
        name: value == "on" for name, _, value in (it.partition("=") for it in words) if name != "vendor"
    }
    asked = query("query-cpu-model-expansion", **_expansion_request(model, **flags))["model"]["props"]
    path = query("query-cpus-fast")[0]["qom-path"]
    dropped = query("qom-get", path=path, property="unavailable-features")
    return GuestCpu(
        model=HOST if model == EVERYTHING else model,
        vendor=query("qom-get", path=path, property="vendor"),
        features=tuple(_features(asked) - set(dropped)),
    )
