"""Reads and writes a command stream. Most commands set a register, and the others start an operation."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from arm_passes.upstream.formats.ethos_u_errors import FaultyStreamError, UnsupportedStreamError

Registers = defaultdict[str, int]
"""By the U85's names. The U55 and U65 give a few of the same numbers another meaning."""


def bits(value: Any, first: Any, count: int = 1) -> Any:
    """The field of ``count`` bits that starts at bit ``first``, of an integer or an array."""
    return (value >> first) & ((1 << count) - 1)


def signed(value: Any, width: int) -> Any:
    """The low ``width`` bits, read as two's complement."""
    half = 1 << (width - 1)
    return bits(value + half, 0, width) - half


def _each(prefix: str, names: str) -> str:
    return " ".join(f"{prefix}_{name}" for name in names.split())


def _numbered(runs: dict[int, str]) -> dict[int, str]:
    """Each run names consecutive codes, from its key on."""
    return {code: name for first, names in runs.items() for code, name in enumerate(names.split(), first)}


_TILES = "WIDTH0_M1 HEIGHT0_M1 HEIGHT1_M1"
_ADDRESSES = "BASE0 BASE1 BASE2 BASE3 STRIDE_X STRIDE_Y STRIDE_C"

# These take one word, whose upper half is a parameter.
OPERATIONS = _numbered(
    {0: "STOP", 2: "CONV DEPTHWISE", 5: "POOL ELEMENTWISE RESIZE", 16: "DMA_START DMA_WAIT KERNEL_WAIT"}
)
_SHORT_REGISTERS = _numbered(
    {
        256: "PAD_TOP PAD_LEFT PAD_RIGHT PAD_BOTTOM IFM_DEPTH_M1 IFM_PRECISION",
        263: _each("IFM", f"UPSCALE BROADCAST ZERO_POINT {_TILES} IB_END"),
        271: "IFM_REGION",
        273: _each("OFM", "WIDTH_M1 HEIGHT_M1 DEPTH_M1 PRECISION"),
        277: _each("OFM", "BLK_WIDTH_M1 BLK_HEIGHT_M1 BLK_DEPTH_M1 ZERO_POINT"),
        282: _each("OFM", _TILES),
        287: "OFM_REGION KERNEL_WIDTH_M1 KERNEL_HEIGHT_M1 KERNEL_STRIDE PARALLEL_MODE",
        292: "ACC_FORMAT ACTIVATION ACTIVATION_MIN ACTIVATION_MAX WEIGHT_REGION SCALE_REGION",
        298: _each("RESIZE", "X_SCALE_N_M1 Y_SCALE_N_M1 X_OFFSET Y_OFFSET"),
        302: "WEIGHT_FORMAT BLOCKDEP",
        304: _each("DMA", "SRC_REGION DST_REGION SIZE0 SIZE1 IDX_REGION"),
        384: "IFM2_BROADCAST IFM2_SCALAR",
        389: "IFM2_PRECISION",
        393: _each("IFM2", f"ZERO_POINT {_TILES} IB_START"),
        399: "IFM2_REGION",
    }
)
# These take two words. The register gets the second word, and the parameter from bit 32 up.
LONG_REGISTERS = _numbered(
    {
        0: _each("IFM", _ADDRESSES),
        16: _each("OFM", _ADDRESSES),
        32: "WEIGHT0_BASE WEIGHT0_LENGTH SCALE0_BASE SCALE0_LENGTH OFM_SCALE IFM_SCALE IFM2_SCALE OP_SCALAR",
        48: _each("DMA", "SRC DST LEN SRC_STRIDE0 SRC_STRIDE1 DST_STRIDE0 DST_STRIDE1 IDX IDX_MAX IDX_SKIP1"),
        128: _each("IFM2", _ADDRESSES),
        144: " ".join(_each(f"WEIGHT{core}", "BASE LENGTH") for core in (1, 2, 3)),
        150: "RESIZE_X_STEP RESIZE_Y_STEP",
    }
)
BRANCH = 256
U85 = 2  # A value of ``Hardware.product``.
MOST_BRANCHES = 100_000
_CONFIGURATION, _COMMANDS, _FILLER = 1, 2, 5  # The actions of the driver.


class Hardware(NamedTuple):
    """The NPU that a stream was compiled for. ``product`` is 0 for the U55, 1 for the U65, 2 for the U85."""

    product: int
    macs: int
    shared_bytes: int
    decoders: int

    @classmethod
    def of(cls, word: int) -> "Hardware":
        """Only the U55 and U65 state their shared buffer, and only the U85 its weight decoders."""
        return cls(bits(word, 28, 4), 1 << bits(word, 0, 4), 1024 * bits(word, 8, 8), 1 << bits(word, 12, 2))

    @property
    def kernels_in_flight(self) -> int:
        return 2

    @property
    def transfers_in_flight(self) -> int:
        return (1, 2, 4)[self.product]


def read_payload(payload: bytes) -> tuple[Hardware, list[int]]:
    """The hardware and the command words, from the bytes that the driver is given."""
    if payload[:4] != b"COP1":
        raise UnsupportedStreamError(f"the driver's payload has the format {payload[:4]!r}, not COP1")
    words, at, hardware = np.frombuffer(payload, "<u4", len(payload) // 4).tolist(), 1, None
    while at < len(words) - 1:
        action = bits(words[at], 0, 8)
        if action == _CONFIGURATION:
            hardware, at = Hardware.of(words[at + 1]), at + 3
        elif action == _FILLER:
            at += 1
        elif action == _COMMANDS and hardware:
            count = bits(words[at], 8, 8) << 16 | words[at] >> 16
            return hardware, words[at + 1 : at + 1 + count]
        else:
            raise UnsupportedStreamError(f"driver action {action}")
    raise FaultyStreamError("the driver's payload has no commands")


def split_commands(words: list[int]) -> list[list[int]]:
    """The one or two words of each command."""
    remaining = iter(words)
    return [[word, next(remaining)] if bits(word, 14, 2) else [word] for word in remaining]


def with_commands(payload: bytes, commands: list[list[int]]) -> bytes:
    """``payload`` with other commands."""
    words = [word for command in commands for word in command]
    start = payload.index(np.array(read_payload(payload)[1], "<u4").tobytes())
    action = bits(len(words), 0, 16) << 16 | bits(len(words), 16, 8) << 8 | _COMMANDS
    return payload[: start - 4] + np.array([action, *words], "<u4").tobytes()


def set_register(registers: Registers, command: list[int]) -> bool:
    """Carries out ``command`` if it sets a register, and tells whether it does."""
    code, parameter = bits(command[0], 0, 10), command[0] >> 16
    if name := (LONG_REGISTERS if command[1:] else _SHORT_REGISTERS).get(code):
        registers[name] = parameter << 32 | command[1] if command[1:] else parameter
    return bool(name)


def operations(
    words: list[int], registers: Registers, condition: Callable[[], bool]
) -> Iterator[tuple[str, int]]:
    """Yields the name and parameter of each operation, with ``registers`` set as it finds them.

    A conditional branch asks ``condition``.
    """
    at = branches = 0
    while at < len(words):
        word, second = words[at], words[min(at + 1, len(words) - 1)]
        code, is_long, parameter = bits(word, 0, 10), bits(word, 14, 2), word >> 16
        at += 2 if is_long else 1
        if set_register(registers, [word, second] if is_long else [word]):
            continue
        if is_long and code == BRANCH:
            if (branches := branches + 1) > MOST_BRANCHES:
                raise UnsupportedStreamError(f"more than {MOST_BRANCHES} branches in one run")
            if not parameter or condition():
                at = second // 4
        elif is_long or code not in OPERATIONS:
            raise UnsupportedStreamError(f"command {word:#010x}")
        elif OPERATIONS[code] == "STOP":
            return
        else:
            yield OPERATIONS[code], parameter
    raise FaultyStreamError("the commands end without a STOP")
