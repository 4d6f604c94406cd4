"""The shape of every VM, as libvirt's domain XML. A snapshot fixes this: raise SHAPE when it changes."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from string import ascii_lowercase
from xml.etree.ElementTree import Element, SubElement, tostring

from cubenode import layout
from cubenode.guest.boot import DISK_SERIAL, FIRST_LAYER_TARGET, IMAGE_SERIAL, MODULES_SERIAL, PORT_NAME
from cubenode.network import Slot
from cubespec.messages import Accelerator

SHAPE = 3
SHAPE_WITHOUT_MODULES = 2  # Saved state of this shape still loads.
QEMU_NAMESPACE = "http://libvirt.org/schemas/domain/qemu/1.0"
METADATA_NAMESPACE = "urn:cubeweb:domain:1"
LEAST_TRANSLATION_MIB, MOST_TRANSLATION_MIB = 64, 256
# A routed tap needs no filters, and with these a guest could make libvirt work on its behalf.
NETWORK_CONTROL_FEATURES = (
    "ctrl_vq",
    "ctrl_rx",
    "ctrl_rx_extra",
    "ctrl_vlan",
    "ctrl_mac_addr",
    "ctrl_guest_offloads",
    "guest_announce",
)


@dataclass(frozen=True)
class Platform:
    """What a node's new VMs share."""

    accelerator: Accelerator
    cpu_model: str  # QEMU's `-cpu`, with its flags.
    runtime: Path
    memory_guard: Path

    @property
    def modules(self) -> Path:
        return self.runtime / "modules.squashfs"


@dataclass(frozen=True)
class Domain:
    name: str
    folder: Path  # For its sockets and its writable disk.
    slot: Slot
    cpus: int
    memory: int
    image: Path | None = None  # Only the accelerator's probe has no disks.
    memory_file: Path | None = None
    backing_disk: Path | None = None
    is_clone: bool = False  # Then its memory is copy-on-write, and it starts from a saved state.
    sandbox: tuple[str, int] | None = None  # Its id and generation.
    modules: Path | None = None
    cpu_model: str | None = None  # That of its saved state, in place of the platform's.
    layers: tuple[Path, ...] = ()  # Above its image, the lowest first.
    disk_layers: tuple[Path, ...] = ()  # Between its backing disk and its own, the lowest first.

    @property
    def shape(self) -> int:
        return SHAPE if self.modules else SHAPE_WITHOUT_MODULES

    @property
    def disk(self) -> Path:
        return self.folder / "disk.qcow2"

    def first_path_of(self, socket: str) -> Path:
        """libvirt removes this as it tidies up, by when the sandbox's next VM may be in the folder."""
        return self.folder / (f"{socket}-{self.sandbox[1]}" if self.sandbox else socket)


def _add(parent: Element, tag: str, text: object = None, /, **attributes: object) -> Element:
    child = SubElement(parent, tag, {name: str(value) for name, value in attributes.items()})
    child.text = None if text is None else str(text)
    return child


def _virtio(devices: Element, tag: str, **attributes: object) -> Element:
    device = _add(devices, tag, **attributes)
    _add(device, "address", type="virtio-mmio")
    return device


def _source(parent: Element, path: Path) -> None:
    source = _add(parent, "source", file=path)
    if os.geteuid() == 0:  # The node sets owners itself; libvirt would hand shared files to each VM in turn.
        _add(source, "seclabel", model="dac", relabel="no")


def _add_read_only_disk(devices: Element, path: Path, name: str, serial: str) -> None:
    disk = _virtio(devices, "disk", type="file", device="disk")
    _add(disk, "driver", name="qemu", type="raw")
    _source(disk, path)
    _add(disk, "target", dev=name, bus="virtio")
    _add(disk, "serial", serial)
    _add(disk, "readonly")


def _add_disks(devices: Element, domain: Domain, image: Path) -> None:
    _add_read_only_disk(devices, image, "vda", IMAGE_SERIAL)
    disk = _virtio(devices, "disk", type="file", device="disk")
    _add(disk, "driver", name="qemu", type="qcow2", discard="unmap", error_policy="report")
    _source(disk, domain.disk)
    # The chain is spelt out to its end, so that libvirt never reads it from a file that QEMU can write.
    backing = _add(disk, "backingStore")
    for path in filter(None, [*reversed(domain.disk_layers), domain.backing_disk]):
        backing.set("type", "file")
        _add(backing, "format", type="qcow2")
        _source(backing, path)
        backing = _add(backing, "backingStore")
    _add(disk, "target", dev="vdb", bus="virtio")
    _add(disk, "serial", DISK_SERIAL)
    if domain.modules:
        _add_read_only_disk(devices, domain.modules, "vdc", MODULES_SERIAL)
    for number, layer in enumerate(domain.layers):
        _add_layer(devices, layer, number)


def _add_layer(devices: Element, path: Path, number: int) -> None:
    """On the SCSI bus, since microvm has too few places for virtio devices."""
    disk = _add(devices, "disk", type="file", device="disk")
    _add(disk, "driver", name="qemu", type="raw")
    _source(disk, path)
    _add(disk, "target", dev="sd" + "".join(ascii_lowercase[it] for it in divmod(number, 26)), bus="scsi")
    _add(disk, "address", type="drive", controller=0, bus=0, target=FIRST_LAYER_TARGET + number, unit=0)
    _add(disk, "readonly")


def volume_xml(path: Path, number: int, serial: str) -> str:
    """A disk for a running VM's SCSI bus. The guest finds it by its serial."""
    disk = Element("disk", {"type": "file", "device": "disk"})
    _add(disk, "driver", name="qemu", type="raw", discard="unmap", error_policy="report")
    _source(disk, path)
    _add(disk, "target", dev=f"sd{chr(ord('a') + number)}", bus="scsi")
    _add(disk, "address", type="drive", controller=0, bus=0, target=number, unit=0)
    _add(disk, "serial", serial)
    return tostring(disk, encoding="unicode")


def sandbox_xml(sandbox_id: str, generation: int) -> str:
    """The metadata of a domain that was started before it had a sandbox."""
    return tostring(Element("sandbox", id=sandbox_id, generation=str(generation)), encoding="unicode")


def _add_devices(devices: Element, domain: Domain) -> None:
    if layout.CONFINED_QEMU.exists():
        _add(devices, "emulator", layout.CONFINED_QEMU)
    if domain.image:
        _add_disks(devices, domain, domain.image)
    # microvm has no hot-plug, but a SCSI bus does: volumes attach here.
    _virtio(devices, "controller", type="scsi", index=0, model="virtio-scsi")
    _virtio(devices, "controller", type="virtio-serial", index=0, ports=2)
    _add(devices, "controller", type="usb", model="none")
    _virtio(devices, "memballoon", model="virtio", autodeflate="on", freePageReporting="on")

    card = _virtio(devices, "interface", type="ethernet")
    _add(card, "mac", address=domain.slot.mac)
    _add(card, "target", dev=domain.slot.tap, managed="no")
    _add(card, "model", type="virtio")
    _add(card, "driver", name="qemu")

    _add(_add(devices, "serial", type="unix"), "source", mode="bind", path=domain.first_path_of("console"))
    channel = _add(devices, "channel", type="unix")
    _add(channel, "source", mode="bind", path=domain.first_path_of("agent"))
    _add(channel, "target", type="virtio", name=PORT_NAME)


def _kernel_command_line(accelerator: Accelerator) -> str:
    words = ["console=ttyS0", "quiet", "panic=-1", "reboot=t", "pci=off", "PYTHONUTF8=1", "PYTHONHASHSEED=0"]
    if accelerator == "tcg":
        # Calibrating the clock can hang under emulation, whose TSC is the host's. BogoMIPS is twice its MHz.
        bogomips = re.search(r"bogomips\s*:\s*([\d.]+)", Path("/proc/cpuinfo").read_text())
        words += [f"tsc_early_khz={round(float(bogomips[1]) * 500)}"] if bogomips else []
        words += ["tsc=reliable", "no_timer_check", "mitigations=off"]
        # QEMU translates code anew for each address, so with random ones a program starts four times slower.
        words += ["norandmaps"]
    return " ".join(words)


def _add_command_line(root: Element, domain: Domain, platform: Platform) -> None:
    """What libvirt has no XML for."""
    if domain.is_clone:
        arguments = ["-incoming", "defer"]
    else:
        arguments = ["-kernel", f"{platform.runtime}/kernel", "-initrd", f"{platform.runtime}/initramfs"]
        arguments += ["-append", _kernel_command_line(platform.accelerator)]
    # libvirt knows fewer models and features than QEMU, which takes the last `-cpu` that it is given.
    arguments += ["-cpu", domain.cpu_model or platform.cpu_model]
    if domain.memory_file:
        # For a clone, the memory guard makes this mapping private.
        backend = f"id=ram,size={domain.memory},mem-path={domain.memory_file},share=on,merge=off"
        arguments += ["-object", f"memory-backend-file,{backend}", "-machine", "memory-backend=ram"]
    if platform.accelerator == "tcg":
        # The guest has no use for this timer, which would wake QEMU 36 times a second.
        arguments += ["-machine", "pit=off"]
    for feature in NETWORK_CONTROL_FEATURES:
        arguments += ["-global", f"virtio-net-device.{feature}=off"]
    command_line = _add(root, "qemu:commandline")
    for argument in arguments:
        _add(command_line, "qemu:arg", value=argument)
    if domain.is_clone:
        _add(command_line, "qemu:env", name="LD_PRELOAD", value=platform.memory_guard)
        _add(command_line, "qemu:env", name="CUBEWEB_SNAPSHOT_MEMORY", value=domain.memory_file)
        _add(command_line, "qemu:env", name="CUBEWEB_VM_FOLDER", value=domain.folder)


def _translation_cache_mib(memory: int) -> int:
    """A sixteenth of the guest's memory. Large guests run more code, such as Docker's, than 64 MiB holds."""
    return min(max(LEAST_TRANSLATION_MIB, memory // 16 >> 20), MOST_TRANSLATION_MIB)


def domain_xml(domain: Domain, platform: Platform, uid: int | None) -> str:
    kvm = platform.accelerator == "kvm"
    root = Element("domain", {"type": "kvm" if kvm else "qemu", "xmlns:qemu": QEMU_NAMESPACE})
    _add(root, "name", domain.name)
    if domain.sandbox:
        identity = {"xmlns:cubeweb": METADATA_NAMESPACE, "id": domain.sandbox[0]}
        _add(_add(root, "metadata"), "cubeweb:sandbox", **identity, generation=domain.sandbox[1])
    _add(root, "memory", domain.memory, unit="bytes")
    # Merged pages would let one tenant learn by timing what another has in memory.
    _add(_add(root, "memoryBacking"), "nosharepages")
    _add(root, "vcpu", domain.cpus)
    _add(_add(root, "os"), "type", "hvm", arch="x86_64", machine="microvm")
    features = _add(root, "features")
    _add(features, "acpi")
    _add(features, "apic")
    if not kvm:
        _add(_add(features, "tcg"), "tb-cache", _translation_cache_mib(domain.memory), unit="MiB")
    _add(_add(root, "cpu", mode="custom", check="none"), "model", "qemu64", fallback="forbid")
    for event in ("on_poweroff", "on_reboot", "on_crash"):
        _add(root, event, "destroy")
    _add_devices(_add(root, "devices"), domain)
    if uid is not None:
        _add(_add(root, "seclabel", type="static", model="dac", relabel="yes"), "label", f"+{uid}:+{uid}")
    _add_command_line(root, domain, platform)
    # libvirt then reads the CPU's features in a few queries, not in one for each: that is most of a start.
    _add(_add(root, "qemu:capabilities"), "qemu:del", capability="cpu-unavailable-features")
    return tostring(root, encoding="unicode")
