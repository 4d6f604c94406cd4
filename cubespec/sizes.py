"""The few VM sizes that limits round up to. Each needs a snapshot; the guest enforces the exact limit."""

from cubespec.resources import CPU, DISK, MEMORY, Resources

MIB = 1 << 20
SMALLEST_VM_MEMORY = 256 * MIB
SMALLEST_VOLUME = MIB

# The range of a sandbox's limits.
SMALLEST: Resources = {CPU: 10, MEMORY: 16 * MIB, DISK: 64 * MIB}
LARGEST: Resources = {CPU: 64_000, MEMORY: 512 << 30, DISK: 1 << 40}


def _power_of_two_from(value: int) -> int:
    return 1 << max(value - 1, 0).bit_length()


def vm_cpus(limits: Resources) -> int:
    return _power_of_two_from(-(-limits[CPU] // 1000))


def vm_memory(limits: Resources) -> int:
    return max(SMALLEST_VM_MEMORY, _power_of_two_from(limits[MEMORY]))


def disk_size(limits: Resources) -> int:
    """Whole mebibytes, and never above the limit."""
    return limits[DISK] // MIB * MIB
