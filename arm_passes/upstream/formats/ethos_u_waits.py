"""Adds the waits that vela leaves out of a command stream. Imports no torch.

A device runs DMA transfers beside its kernels, so each must wait for those of the other kind that use the
same memory. Vela 5.2.0 takes the second item of a batch of two to occupy no bytes: it looks for the item's
end one item too far, and wraps around. This works out each operation's memory again, from its registers.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import accumulate, product
from typing import NamedTuple

from arm_passes.upstream.formats.ethos_u_commands import (
    BRANCH,
    OPERATIONS,
    U85,
    Hardware,
    Registers,
    bits,
    read_payload,
    set_register,
    signed,
    split_commands,
    with_commands,
)

_CODES = {name: code for code, name in OPERATIONS.items()}
_UNARY, _REDUCE_SUM = (6, 7, 36), 2  # Parameters of ELEMENTWISE and of POOL.
_SCALAR = 0x88  # The U55's bit of a BROADCAST, and the U85's.
_LAST_AXIS = {2: "WIDTH", 3: "HEIGHT", 6: "WIDTH", 7: "HEIGHT"}  # For the U85's transpositions.


class _Span(NamedTuple):
    region: int
    start: int
    end: int
    is_written: bool

    def conflicts(self, other: "_Span") -> bool:
        overlaps = self.region == other.region and self.start < other.end and other.start < self.end
        return overlaps and (self.is_written or other.is_written)


def _span(region: int, address: int, steps: list[int], length: int, is_written: bool) -> _Span:
    """Around runs of ``length`` bytes. ``steps`` has the distance from the first to the last on each axis."""
    back, ahead = sum(min(each, 0) for each in steps), sum(max(each, 0) for each in steps)
    return _Span(region, address + back, address + ahead + length, is_written)


def _is_chained(registers: Registers, name: str, is_u85: bool) -> bool:
    """Whether the feature map stays inside the NPU."""
    return is_u85 and bits(registers[f"{name}_PRECISION"], 14, 2) == 2


def _depths(registers: Registers, operation: str, parameter: int, is_u85: bool) -> dict[str, int]:
    """The index of the last channel, for each feature map that a kernel uses."""
    depth, is_elementwise = registers["OFM_DEPTH_M1"], operation == "ELEMENTWISE"
    order = bits(registers["OFM_PRECISION"], 11, 3) if is_u85 else 0
    depths = {"OFM": registers[f"OFM_{_LAST_AXIS.get(order, 'DEPTH')}_M1"], "IFM": depth}
    if operation == "CONV" or (operation, parameter) == ("POOL", _REDUCE_SUM):
        depths["IFM"] = registers["IFM_DEPTH_M1"]
    if operation == "CONV" and parameter:  # A matrix product.
        depths["IFM2"] = depths["IFM"]
    elif is_u85 and not is_elementwise and bits(registers["ACC_FORMAT"], 4, 2) == 2:  # Sums start from it.
        depths["IFM2"] = depth
    if is_elementwise:
        del depths["IFM"]
        for name in ("IFM",) if parameter in _UNARY else ("IFM", "IFM2"):
            if not (broadcast := registers[f"{name}_BROADCAST"]) & _SCALAR:
                depths[name] = 0 if bits(broadcast, 2) else depth
    return depths


def _kernel_spans(registers: Registers, operation: str, parameter: int, is_u85: bool) -> Iterator[_Span]:
    """Only the first tile of each feature map: vela is right about rolling buffers, and about weights."""
    for name, depth in _depths(registers, operation, parameter, is_u85).items():
        if _is_chained(registers, name, is_u85):
            continue
        precision = registers[f"{name}_PRECISION"]
        bricks, channel = divmod(depth, 16) if bits(precision, 6, 2) else (0, depth)
        last = {"Y": registers[f"{name}_HEIGHT0_M1"], "X": registers[f"{name}_WIDTH0_M1"], "C": bricks}
        steps = [index * signed(registers[f"{name}_STRIDE_{axis}"], 40) for axis, index in last.items()]
        length = (channel + 1) << bits(precision, 1 if name == "OFM" else 2, 2)
        yield _span(registers[f"{name}_REGION"], registers[f"{name}_BASE0"], steps, length, name == "OFM")


def _transfer_spans(registers: Registers) -> Iterator[_Span]:
    """SIZE1 x SIZE0 runs of LEN bytes. Vela gives only the U85 more than one run."""
    axes = bits(registers["DMA_SRC_REGION"], 9, 2)
    planes, rows = registers["DMA_SIZE1"] if axes > 1 else 1, registers["DMA_SIZE0"] if axes else 1
    for side in ("DMA_SRC", "DMA_DST"):
        word, last = registers[f"{side}_REGION"], rows - 1
        if bits(word, 11):  # A gather or scatter, with four bytes for each index.
            last, steps = registers["DMA_IDX_MAX"], [(planes - 1) * (4 * rows + registers["DMA_IDX_SKIP1"])]
            yield _span(registers["DMA_IDX_REGION"], registers["DMA_IDX"], steps, 4 * rows, False)
        if not bits(word, 8):  # That bit selects the NPU's own memory.
            steps = [(planes - 1) * registers[f"{side}_STRIDE1"], last * registers[f"{side}_STRIDE0"]]
            yield _span(bits(word, 0, 3), registers[side], steps, registers["DMA_LEN"], side == "DMA_DST")


def _missing_waits(commands: list[list[int]], hardware: Hardware) -> Iterator[tuple[int, int]]:
    """Each wait, with the index of the command that it must precede. Vela waits for all before a branch."""
    registers: Registers = defaultdict(int)
    running: dict[str, deque[list[_Span]]] = {
        "KERNEL_WAIT": deque(maxlen=hardware.kernels_in_flight),
        "DMA_WAIT": deque(maxlen=hardware.transfers_in_flight),
    }
    is_u85, spans = hardware.product == U85, list[_Span]()

    def wait(kind: str, most: int) -> None:
        while len(running[kind]) > most:
            running[kind].popleft()

    for index, command in enumerate(commands):
        name, parameter = OPERATIONS.get(bits(command[0], 0, 16)), command[0] >> 16
        if set_register(registers, command) or name in (None, "STOP"):
            continue
        if name in running:
            wait(name, parameter)
            continue
        if name == "DMA_START":
            own, other = "DMA_WAIT", "KERNEL_WAIT"
            spans += _transfer_spans(registers)
        else:
            own, other = "KERNEL_WAIT", "DMA_WAIT"
            spans += _kernel_spans(registers, name, parameter, is_u85)
        for later, earlier in enumerate(reversed(running[other])):
            if any(a.conflicts(b) for a, b in product(spans, earlier)):
                yield index, later << 16 | _CODES[other]
                wait(other, later)
                break
        if name == "DMA_START" or not _is_chained(registers, "OFM", is_u85):  # A chain counts as one kernel.
            running[own].append(spans)
            spans = []


def with_missing_waits(payload: bytes) -> bytes:
    """``payload``, with a wait wherever a transfer and a kernel would race. Unchanged if there is none."""
    hardware, words = read_payload(payload)
    commands = split_commands(words)
    if not (waits := dict(_missing_waits(commands, hardware))):
        return payload
    longer = [[waits[index], *each] if index in waits else each for index, each in enumerate(commands)]
    old, new = (accumulate((4 * len(each) for each in side), initial=0) for side in (commands, longer))
    moved = dict(zip(old, new, strict=True))
    for command in commands:
        if len(command) == 2 and bits(command[0], 0, 10) == BRANCH:
            command[1] = moved[command[1]]
    return with_commands(payload, longer)
