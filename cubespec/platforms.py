"""What a saved VM needs of the node that loads it, and what a node can provide."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

Accelerator = Literal["kvm", "tcg"]
CpuName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]
Vendor = Annotated[str, Field(pattern=r"^[A-Za-z0-9 ]{0,12}$")]
QemuSeries = Annotated[str, Field(pattern=r"^QEMU [0-9]{1,3}\.[0-9]{1,3}$")]
Shape = Annotated[int, Field(ge=1, le=1000)]
Features = Annotated[
    tuple[CpuName, ...], Field(max_length=1000), AfterValidator(lambda names: tuple(sorted(set(names))))
]

X86_64_V3 = frozenset({"abm", "avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "movbe", "xsave"})
_DESCRIPTION = re.compile(r"(kvm|tcg), (.+), (QEMU [0-9.]+), VM shape ([0-9]+)")
_NAMED_FEATURES = 6


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class GuestCpu(_Frozen):
    """In QEMU's names. `features` is complete: it includes those of the model."""

    model: CpuName
    vendor: Vendor
    features: Features


class VmPlatform(_Frozen):
    """What one VM runs on."""

    accelerator: Accelerator
    qemu: QemuSeries
    shape: Shape
    cpu: GuestCpu

    def __str__(self) -> str:
        return f"{self.accelerator}, {self.cpu.model}, {self.qemu}, VM shape {self.shape}"


class Support(_Frozen):
    """What a node can provide."""

    accelerator: Accelerator
    qemu: QemuSeries
    shapes: Annotated[tuple[Shape, ...], Field(max_length=100)]
    vendor: Vendor  # Empty under emulation, which can be any vendor.
    features: Features
    # The models whose instructions it has, each with the features for the guest's kernel that it lacks.
    models: Annotated[tuple[tuple[CpuName, Features], ...], Field(max_length=500)] = ()


@dataclass(frozen=True)
class Description:
    """A platform's one-line description, which is all that the first format of saved state records."""

    accelerator: str
    cpu_model: str
    qemu: str
    shape: int

    @classmethod
    def parse(cls, text: str) -> "Description | None":
        parts = _DESCRIPTION.fullmatch(text)
        return cls(parts[1], parts[2], parts[3], int(parts[4])) if parts else None


def obstacle(saved: VmPlatform | Description, node: Support, origin: Support | None = None) -> str:
    """Why the node cannot load the state, or nothing. `origin` is the node that saved it, if known."""
    if saved.accelerator != node.accelerator:
        return f"saved under {saved.accelerator}; has {node.accelerator}"
    if saved.qemu != node.qemu:
        return f"saved with {saved.qemu}; has {node.qemu}"
    if saved.shape not in node.shapes:
        return f"saved with VM shape {saved.shape}, which its CubeWeb does not know"
    if isinstance(saved, Description):
        return _model_obstacle(saved, node, origin)
    if node.vendor and saved.cpu.vendor != node.vendor:
        return f"saved on {saved.cpu.vendor}; is {node.vendor}"
    return _lacking(set(saved.cpu.features) - set(node.features))


def _model_obstacle(saved: Description, node: Support, origin: Support | None) -> str:
    """The VM had its node's vendor, and those features of its model that its node had."""
    if node.accelerator == "tcg" or node == origin:
        return ""
    if origin and origin.accelerator != node.accelerator:
        origin = None
    if origin and origin.vendor != node.vendor:
        return f"saved on {origin.vendor}; is {node.vendor}"
    if (lacks := dict(node.models).get(saved.cpu_model)) is None:
        return f"cannot provide the CPU {saved.cpu_model}"
    return _lacking(set(lacks) & set(origin.features)) if origin else ""


def _lacking(features: set[str]) -> str:
    if not features:
        return ""
    names, more = sorted(features)[:_NAMED_FEATURES], len(features) - _NAMED_FEATURES
    return f"its CPU lacks {', '.join(names)}" + (f" and {more} more" if more > 0 else "")
