"""The NPU's memory. Checks that each access stays inside its region, and waits for those before it."""

from collections import deque
from itertools import product
from typing import Any, Literal

import numpy as np

from arm_passes.upstream.formats.ethos_u_commands import Hardware
from arm_passes.upstream.formats.ethos_u_errors import FaultyStreamError

CONSTANTS, SCRATCH, FAST_SCRATCH = 0, 1, 2
INTERNAL = -1  # The NPU's own memory, which holds look-up tables.
_NAMES = {
    CONSTANTS: "the constants",
    SCRATCH: "the scratch arena",
    FAST_SCRATCH: "the fast scratch arena",
    INTERNAL: "the NPU's own memory",
}

Queue = Literal["DMA", "kernel"]
_Accesses = list[tuple[np.ndarray, bool]]  # Each view, and whether it is written.


class Memory:
    """The interpreter runs one operation at a time, but a device runs DMA transfers beside its kernels."""

    def __init__(self, regions: dict[int, np.ndarray], hardware: Hardware) -> None:
        self._regions = {**regions, INTERNAL: np.zeros(1 << 16, np.uint8)}
        self._accesses: _Accesses = []
        self._in_flight: dict[Queue, deque[_Accesses]] = {
            "DMA": deque(maxlen=hardware.transfers_in_flight),
            "kernel": deque(maxlen=hardware.kernels_in_flight),
        }

    def view(
        self,
        region: int,
        address: int,
        shape: tuple[int, ...],
        strides: tuple[int, ...] | None = None,
        dtype: Any = np.uint8,
        write: bool = False,
    ) -> np.ndarray:
        """Memory that the current operation reads or writes."""
        verb = "writes" if write else "reads"
        if region not in self._regions or (write and region == CONSTANTS):
            raise FaultyStreamError(f"the stream {verb} {_NAMES.get(region, f'region {region}')}")
        try:
            view: np.ndarray = np.ndarray(shape, dtype, self._regions[region], address, strides)
        except (TypeError, ValueError):
            raise FaultyStreamError(
                f"the stream {verb} outside the {len(self._regions[region])} bytes of {_NAMES[region]}: "
                f"shape {list(shape)} at address {address}"
            ) from None
        self._accesses.append((view, write))
        return view

    def issue(self, queue: Queue) -> None:
        """Ends the current operation, which must not race with one that the other queue may be running."""
        for earlier in self._in_flight["kernel" if queue == "DMA" else "DMA"]:
            for (ours, we_write), (theirs, they_write) in product(self._accesses, earlier):
                if (we_write or they_write) and np.shares_memory(ours, theirs):
                    raise FaultyStreamError(f"a {queue} operation does not wait for memory that is in use")
        self._in_flight[queue].append(self._accesses)
        self._accesses = []

    def wait(self, queue: Queue, most: int) -> None:
        """Waits until at most ``most`` operations of ``queue`` are unfinished."""
        while len(self._in_flight[queue]) > most:
            self._in_flight[queue].popleft()
