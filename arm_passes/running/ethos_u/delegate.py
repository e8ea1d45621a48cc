"""Reads an Ethos-U delegate as ExecuTorch stores it: a list of named blocks."""

import struct
from collections.abc import Mapping, Sequence

import numpy as np

from arm_passes.running.ethos_u.stream import Port, Stream, TensorType, run_stream
from arm_passes.upstream.formats.ethos_u_blocks import read_blocks
from arm_passes.upstream.formats.ethos_u_errors import FaultyStreamError, UnsupportedStreamError

_PORT = struct.Struct("<9i")  # Six sizes, the bytes of an element, an address and a region.
_BLOCKS = {
    "vela_bin_stream",
    "cmd_data",
    "weight_data",
    "scratch_size",
    "inputs",
    "outputs",
    "vela_end_stream",
}


def _blocks(delegate: bytes, named_data: Mapping[str, bytes]) -> dict[str, bytes]:
    if not delegate.startswith(b"vela_bin_stream\0"):
        raise FaultyStreamError("these bytes are not an Ethos-U delegate")
    blocks = {}
    for name, payload, is_key in read_blocks(delegate):
        if is_key:
            if (key := payload.decode(errors="replace")) not in named_data:
                raise FaultyStreamError(f"the delegate needs the named data {key!r}, which is not there")
            payload = bytes(named_data[key])
        blocks[name] = payload
    if missing := _BLOCKS - blocks.keys():
        raise FaultyStreamError(f"the delegate lacks the blocks {', '.join(sorted(missing))}")
    if unknown := blocks.keys() - _BLOCKS:
        raise UnsupportedStreamError(f"the delegate's blocks {', '.join(sorted(unknown))}")
    return blocks


def _ports(block: bytes) -> list[Port]:
    """The runtime ignores a port's region, and always takes the scratch arena."""
    if len(block) != 4 + _PORT.size * int.from_bytes(block[:4], "little"):
        raise FaultyStreamError("the delegate's list of inputs or outputs does not have its stated length")
    return [Port(fields[:6], fields[6], fields[7]) for fields in _PORT.iter_unpack(block[4:])]


def run_delegate(
    delegate: bytes,
    named_data: Mapping[str, bytes],
    inputs: Sequence[np.ndarray],
    output_types: Sequence[TensorType] | None = None,
    fast_bytes: int | None = None,
) -> list[np.ndarray]:
    """Runs the bytes that a ``.pte`` holds for one delegate, and returns its outputs.

    ``named_data`` has the program's shared weights. Each input is copied in row-major order.
    ``output_types`` are the shapes and dtypes of the call's outputs; without them the outputs are signed
    integers of rank 6. ``fast_bytes`` is the size of the dedicated SRAM, which a delegate does not state;
    without it, accesses to that memory are not checked against its end.

    Raises ``FaultyStreamError`` if the stream is wrong, and ``UnsupportedStreamError`` if it cannot be run.
    """
    blocks = _blocks(bytes(delegate), named_data)
    scratch_bytes = int.from_bytes(blocks["scratch_size"], "little")
    ports = _ports(blocks["inputs"]), _ports(blocks["outputs"])
    stream = Stream(blocks["cmd_data"], blocks["weight_data"], scratch_bytes, fast_bytes, *ports)
    return run_stream(stream, inputs, output_types)
