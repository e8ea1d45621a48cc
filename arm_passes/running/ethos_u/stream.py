"""A command stream with its constants and ports, and one run of it."""

import functools
from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from arm_passes.running.ethos_u.memory import CONSTANTS, FAST_SCRATCH, SCRATCH
from arm_passes.running.ethos_u.npu import Npu
from arm_passes.running.ethos_u.u55 import U55
from arm_passes.running.ethos_u.u85 import U85
from arm_passes.upstream.formats.ethos_u_commands import read_payload
from arm_passes.upstream.formats.ethos_u_errors import FaultyStreamError, UnsupportedStreamError

NPUS: dict[int, type[Npu]] = {0: U55, 1: U55, 2: U85}  # The U65 has the commands of the U55.
_AMPLE_FAST_BYTES = 1 << 28

TensorType = tuple[Sequence[int], Any]
"""A shape and a numpy dtype."""


class Port(NamedTuple):
    """Where an input or output lies in the scratch arena."""

    shape: tuple[int, ...]
    element_bytes: int
    address: int


class Stream(NamedTuple):
    """What vela makes of a TOSA graph. ``fast_bytes`` is the size of the dedicated SRAM, if it is known."""

    payload: bytes
    constants: bytes
    scratch_bytes: int
    fast_bytes: int | None
    inputs: list[Port]
    outputs: list[Port]


@functools.lru_cache(maxsize=1)
def _decoded_weights(constants: bytes) -> dict[Any, np.ndarray]:
    """Decoding takes most of a run's time, and one stream is usually run on several inputs in a row."""
    return {}


def _noise(size: int) -> np.ndarray:
    """Fresh memory holds noise, so that a read of what was never written changes the result."""
    return np.frombuffer(bytearray(np.random.default_rng(0).bytes(size)), np.uint8)


def _places(
    scratch: np.ndarray, ports: list[Port], types: Sequence[TensorType], side: str
) -> list[np.ndarray]:
    """The runtime pairs the tensors of a call with the ports by position, and copies their bytes."""
    expected = [(prod(port.shape), port.element_bytes) for port in ports]
    given = [(prod(shape), np.dtype(dtype).itemsize) for shape, dtype in types]
    if given != expected:
        raise FaultyStreamError(
            f"as pairs of elements and bytes for each, the stream's {side} are {expected}, "
            f"but those of its call are {given}"
        )
    if any(not 0 <= port.address <= len(scratch) - prod(port.shape) * port.element_bytes for port in ports):
        raise FaultyStreamError(f"the stream's {side} lie outside the scratch arena")
    pairs = zip(ports, types, strict=True)
    return [np.ndarray(tuple(shape), dtype, scratch, port.address) for port, (shape, dtype) in pairs]


def run_stream(
    stream: Stream, inputs: Sequence[np.ndarray], output_types: Sequence[TensorType] | None = None
) -> list[np.ndarray]:
    """The outputs for ``inputs``. Without ``output_types`` they are signed integers in vela's shapes."""
    hardware, words = read_payload(stream.payload)
    if hardware.product not in NPUS:
        raise UnsupportedStreamError(f"the NPU with product number {hardware.product}")
    if output_types is None:
        output_types = [(port.shape, f"<i{port.element_bytes}") for port in stream.outputs]
    scratch = _noise(stream.scratch_bytes)
    fast = np.zeros(_AMPLE_FAST_BYTES, np.uint8) if stream.fast_bytes is None else _noise(stream.fast_bytes)
    places = _places(scratch, stream.inputs, [(each.shape, each.dtype) for each in inputs], "inputs")
    results = _places(scratch, stream.outputs, output_types, "outputs")
    for place, values in zip(places, inputs, strict=True):
        place[...] = values
    regions = {CONSTANTS: np.frombuffer(stream.constants, np.uint8), SCRATCH: scratch, FAST_SCRATCH: fast}
    NPUS[hardware.product](hardware, regions, _decoded_weights(stream.constants)).run(words)
    return [each.copy() for each in results]
