"""Keeps a guest running only while its worker does, for a sandbox that may resume elsewhere.

A worker that is cut off stops its VMs in time, and one that hangs cannot. So the guest stops by itself.
"""

import asyncio
import contextlib
from collections.abc import Callable

from cubenode.vm.channel import Channel
from cubespec.streams import StreamError

RENEWALS = 4  # Within one lease.


async def renew_lease(channel: Channel, length: Callable[[], float | None]) -> None:
    """It ends when the sandbox no longer needs one."""
    was_leased = False
    while (seconds := length()) or was_leased:
        was_leased = bool(seconds)
        with contextlib.suppress(StreamError):  # An old agent has no leases.
            await channel.call("lease", seconds=seconds)
        await asyncio.sleep((seconds or 0) / RENEWALS)
