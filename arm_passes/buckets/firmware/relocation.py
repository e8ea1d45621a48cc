"""Finds what an Ethos-U command stream reads of its constants, and points it to other addresses.

A stream addresses weights, scales and tables by their offset in one block. One run of the interpreter on
zeros shows each read. Only a gather's depends on the data, and it counts as reading its whole table.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from arm_passes.running.ethos_u import UnsupportedStreamError
from arm_passes.running.ethos_u.feature_map import FeatureMap
from arm_passes.running.ethos_u.memory import CONSTANTS, FAST_SCRATCH, SCRATCH, Memory
from arm_passes.running.ethos_u.stream import NPUS
from arm_passes.running.ethos_u.weights import Layout
from arm_passes.upstream.formats.ethos_u_commands import (
    LONG_REGISTERS,
    U85,
    Hardware,
    Registers,
    bits,
    operations,
    read_payload,
    split_commands,
    with_commands,
)

_CODES = {name: code for code, name in LONG_REGISTERS.items()}
_LONG = 1 << 14  # Marks a command of two words.
_FIRST_REGISTER = 256  # Commands of one word with a lower code are operations.
_GATHERS = 11  # The bit of DMA_SRC_REGION that makes a transfer take its rows by index.


class Read(NamedTuple):
    """The bytes from ``start`` to ``end``, which an operation reaches through the address in ``register``."""

    register: str
    address: int
    start: int
    end: int


class Operation(NamedTuple):
    """``elsewhere`` has the address registers that point into another region than the constants."""

    reads: list[Read]
    elsewhere: dict[str, int]


def _regions(hardware: Hardware) -> dict[str, str]:
    """For each register that can address the constants, the register with its region."""
    regions = {f"{name}_BASE{tile}": f"{name}_REGION" for name in ("IFM", "IFM2") for tile in range(4)}
    regions |= {f"WEIGHT{core}_BASE": "WEIGHT_REGION" for core in range(4)}
    regions |= {"SCALE0_BASE": "SCALE_REGION", "DMA_SRC": "DMA_SRC_REGION", "DMA_IDX": "DMA_IDX_REGION"}
    if hardware.product != U85:  # That code holds the second core's scales there.
        regions["WEIGHT2_BASE"] = "SCALE_REGION"
    return regions


class _Watched(Memory):
    """Keeps the address and the bounds of each view of the constants."""

    def __init__(self, regions: dict[int, np.ndarray], hardware: Hardware) -> None:
        super().__init__(regions, hardware)
        self.seen: list[tuple[int, int, int]] = []
        self._origin = byte_bounds(regions[CONSTANTS])[0]

    def view(self, region: int, address: int, *arguments: Any, **named: Any) -> np.ndarray:
        view = super().view(region, address, *arguments, **named)
        if region == CONSTANTS and view.size:
            start, end = byte_bounds(view)
            self.seen.append((address, start - self._origin, end - self._origin))
        return view

    def issue(self, queue: Any) -> None:
        """Races are for the run that checks the stream."""


class _DryRun:
    """Goes before an NPU's class. It decodes no weights, so it is quick and needs no worker process."""

    memory: _Watched
    registers: Registers

    def decode(self, decoder: Any, layout: Layout, count: int, *options: Any) -> np.ndarray:
        zeros = np.broadcast_to(np.int8(0), layout.shape)
        return super().decode(lambda *_: zeros, layout, count, *options)  # type: ignore[misc]

    def transfer(self) -> None:
        super().transfer()  # type: ignore[misc]
        registers = self.registers
        word, start = registers["DMA_SRC_REGION"], registers["DMA_SRC"]
        if bits(word, _GATHERS) and bits(word, 0, 3) == CONSTANTS:
            tables = registers["DMA_SIZE1"] if bits(word, 9, 2) > 1 else 1
            last = (tables - 1) * registers["DMA_SRC_STRIDE1"] + registers["DMA_IDX_MAX"] * registers[
                "DMA_SRC_STRIDE0"
            ]
            self.memory.seen.append((start, start, start + last + registers["DMA_LEN"]))

    def load(self, feature_map: FeatureMap, shape: tuple[int, ...]) -> np.ndarray:
        """The pieces of one tensor lie at fixed distances from its tiles' addresses, so they move as one."""
        seen, known = self.memory.seen, len(self.memory.seen)
        values = super().load(feature_map, shape)  # type: ignore[misc]
        if pieces := seen[known:]:
            start, end = min(each[1] for each in pieces), max(each[2] for each in pieces)
            tiles = {feature_map[f"BASE{tile}"] for tile in range(4)}
            seen[known:] = [(address, start, end) for address, _, _ in pieces if address in tiles]
        return values


def _no_branch() -> bool:
    raise UnsupportedStreamError("a branch")


def trace(payload: bytes, constants: bytes, scratch_bytes: int, fast_bytes: int) -> list[Operation]:
    """What each operation reads. Raises the interpreter's errors, also for a stream with branches."""
    hardware, words = read_payload(payload)
    if any(len(each) == 2 and bits(each[0], 0, 10) not in LONG_REGISTERS for each in split_commands(words)):
        _no_branch()
    arenas = {SCRATCH: np.zeros(scratch_bytes, np.uint8), FAST_SCRATCH: np.zeros(fast_bytes, np.uint8)}
    regions = {CONSTANTS: np.frombuffer(constants, np.uint8), **arenas}
    npu = type("DryRun", (_DryRun, NPUS[hardware.product]), {})(hardware, regions, {})
    npu.memory = memory = _Watched(regions, hardware)
    npu.ifm, npu.ifm2, npu.ofm = (FeatureMap(name, npu.registers, memory) for name in ("IFM", "IFM2", "OFM"))
    registers, region_of, found = npu.registers, _regions(hardware), []
    for name, parameter in operations(words, registers, _no_branch):
        npu.step(name, parameter)
        own = [each for each in region_of if each.startswith("DMA") == (name == "DMA_START")]
        elsewhere = {
            each: registers[each] for each in own if bits(registers[region_of[each]], 0, 3) != CONSTANTS
        }
        reads = []
        for address, start, end in memory.seen:
            if not (
                through := [each for each in own if each not in elsewhere and registers[each] == address]
            ):
                raise UnsupportedStreamError(f"a read of the constants at {address}, which no register holds")
            reads += [Read(each, address, start, end) for each in through]
        found.append(Operation(reads, {} if name.endswith("_WAIT") else elsewhere))
        memory.seen.clear()
    return found


def block_depths(payload: bytes) -> Iterator[int]:
    """How many channels the NPU computes at once, for each convolution of constant weights that has more."""
    registers: Registers = defaultdict(int)
    for name, has_weights_in_ifm2 in operations(read_payload(payload)[1], registers, lambda: False):
        has_weights = name in ("CONV", "DEPTHWISE") and not has_weights_in_ifm2
        if has_weights and registers["OFM_BLK_DEPTH_M1"] < registers["OFM_DEPTH_M1"]:
            yield registers["OFM_BLK_DEPTH_M1"] + 1


def _setting(register: str, address: int) -> list[int]:
    return [_CODES[register] | _LONG | address >> 32 << 16, address & 0xFFFFFFFF]


def relocated(payload: bytes, traced: list[Operation], moved: Callable[[int], int]) -> bytes:
    """``payload``, reading each constant at ``moved(address)``.

    Vela sets a register only when its value changes. Where two addresses no longer agree, a command is added.
    """
    _, words = read_payload(payload)
    commands: list[list[int]] = []
    pending, held, unused = iter(traced), dict[str, int](), dict[str, list[int]]()
    for command in split_commands(words):
        code = bits(command[0], 0, 10)
        if len(command) == 2:
            name = LONG_REGISTERS[code]
            held[name], unused[name] = command[0] >> 16 << 32 | command[1], command
        elif code < _FIRST_REGISTER and (operation := next(pending, None)):
            wanted = operation.elsewhere | {each.register: moved(each.address) for each in operation.reads}
            for name, address in wanted.items():
                if held.get(name, 0) != address:
                    if name not in unused:
                        commands.append(unused.setdefault(name, []))
                    unused[name][:], held[name] = _setting(name, address), address
                unused.pop(name, None)
        commands.append(command)
    return with_commands(payload, commands)
