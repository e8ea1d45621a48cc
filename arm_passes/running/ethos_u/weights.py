"""Decodes weights. The NPU reads them in the order in which it multiplies, with zeros as filler."""

import array
from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from arm_passes.upstream.formats.ethos_u_commands import Hardware, Registers, bits, signed
from arm_passes.upstream.formats.ethos_u_errors import FaultyStreamError

_NO_TAP = -1


class Kernel(NamedTuple):
    """Pairs are (y, x). ``size`` counts the taps, without the gaps of a dilation."""

    size: tuple[int, int]
    stride: tuple[int, int]
    dilation: tuple[int, int]
    is_taps_first: bool  # Whether the NPU goes through the taps before the input channels.

    @classmethod
    def of(cls, registers: Registers) -> "Kernel":
        word = registers["KERNEL_STRIDE"]  # Each stride, less one, has a low and a high bit.
        stride = (1 + bits(word, 1) + 2 * bits(word, 9), 1 + bits(word, 0) + 2 * bits(word, 6))
        dilation = (1 + bits(word, 4), 1 + bits(word, 3))
        height, width = registers["KERNEL_HEIGHT_M1"], registers["KERNEL_WIDTH_M1"]
        return cls(
            (height // dilation[0] + 1, width // dilation[1] + 1), stride, dilation, bool(bits(word, 2))
        )

    def parts(self, axis: int) -> list[range]:
        """The NPU covers 8 x 8 input positions at a time."""
        return _cut(self.size[axis], 8 // self.dilation[axis])


class Layout(NamedTuple):
    """What decides the order of the weights, on every NPU."""

    hardware: Hardware
    kernel: Kernel
    outputs: int
    inputs: int
    block_depth: int
    is_depthwise: bool
    is_16_bit: bool

    @property
    def shape(self) -> tuple[int, int, int]:
        """Output channels, taps and input channels."""
        return self.outputs, prod(self.kernel.size), self.inputs


class _Traversal(NamedTuple):
    """Input channels go by blocks, within those by passes over the taps, and within those by lanes."""

    block: int
    per_pass: int
    lanes: int
    taps_per_group: int


def _cut(length: int, step: int) -> list[range]:
    return [range(start, min(start + step, length)) for start in range(0, length, step)]


def _grouped(taps: list[int], size: int, gap: int = 0) -> list[int]:
    """``taps`` in groups of ``size``. Each group is filled up, and followed by ``gap`` more fillers."""
    groups = (taps[start : start + size] for start in range(0, len(taps), size))
    return [tap for group in groups for tap in group + [_NO_TAP] * (size + gap - len(group))]


def _positions(
    shape: tuple[int, int, int],
    traversal: _Traversal,
    outputs: range,
    lanes_out: Sequence[int],
    taps: list[int],
    inputs: range,
) -> np.ndarray:
    """The flat positions of one block's weights, in the stream's order. Filler lies past the end."""
    passes, first, tap, group, lane_out, lane_in = np.ix_(
        inputs[:: traversal.per_pass],
        outputs,
        taps,
        range(0, traversal.per_pass, traversal.lanes),
        lanes_out,
        range(traversal.lanes),
    )
    output, channel, end = first + lane_out, passes + group + lane_in, prod(shape)
    across = np.where(output < shape[0], output * shape[1] * shape[2], end)
    within = np.where((tap != _NO_TAP) & (channel < shape[2]), tap * shape[2] + channel, end)
    return np.minimum(across + within, end).ravel()


def _placed(shape: tuple[int, int, int], order: np.ndarray, stream: np.ndarray) -> np.ndarray:
    """The length of the stream and the places of its zeros show that it is meant for this ``order``."""
    if len(stream) != len(order) or stream[order == prod(shape)].any():
        raise FaultyStreamError(
            f"the {len(stream)} weights that are encoded do not fit the {len(order)} that the operation reads"
        )
    weights = np.zeros(prod(shape) + 1, np.int16)
    weights[order] = stream
    return weights[:-1].reshape(shape)


def _decode_standard(data: bytes) -> np.ndarray:
    """Golomb-Rice codes with palettes and runs of zeros."""
    from ethosu import mlw_codec

    return np.array(array.array("h", mlw_codec.decode(bytearray(data)) if data else []), np.int16)


def _decode_fast(data: bytes, count: int) -> np.ndarray:
    """A header of 32 bytes. Then each weight is a byte, or an index of 2 or 4 bits into a palette."""
    header, body = int.from_bytes(data[:32], "little"), np.frombuffer(data[32:], np.uint8)
    if bits(header, 0):
        return body[:count].view(np.int8).astype(np.int16) - signed(bits(header, 104, 8), 8)
    palette = np.array([bits(header, 112 + 9 * index, 9) for index in range(16)])  # Bit 0 is the sign.
    width = 2 if bits(header, 1) else 4
    indices = bits(body[:, None], np.arange(0, 8, width), width).ravel()[:count]
    return np.where(palette & 1, -(palette >> 1), palette >> 1)[indices]


def u55_weights(layout: Layout, streams: tuple[bytes, ...]) -> np.ndarray:
    """For the U55 and U65. Each core has a stream, and the cores take turns with the output channels."""
    kernel, cores = layout.kernel, len(streams)
    at_once = 4 if layout.hardware.macs == 32 else 8
    if layout.is_depthwise:
        traversal = _Traversal(1, 1, 1, 4)
    elif kernel.is_taps_first:
        traversal = _Traversal(16, 8, 8, 2 if layout.is_16_bit else 4)
    else:
        traversal = _Traversal(16, 16, 8, 1) if layout.is_16_bit else _Traversal(32, 32, 8, 1)
    tap_lists = [
        _grouped([y * kernel.size[1] + x for y in rows for x in columns], traversal.taps_per_group)
        for rows, columns in product(kernel.parts(0), kernel.parts(1))
    ]
    weights = np.zeros(layout.shape, np.int16)
    for core, stream in enumerate(streams):
        own, depth = weights[core::cores], (layout.block_depth + cores - 1 - core) // cores
        shape = (len(own), *layout.shape[1:])
        blocks = product(_cut(len(own), depth), _cut(layout.inputs, traversal.block), tap_lists)
        order = [
            _positions(shape, traversal, outputs[::at_once], range(at_once), taps, inputs)
            for outputs, inputs, taps in blocks
        ]
        own[...] = _placed(shape, np.concatenate(order), _decode_standard(stream))
    return weights


def _u85_traversal(layout: Layout, at_once: int, is_sparse: bool) -> _Traversal:
    lanes, is_16_bit = 16 if is_sparse else 8, layout.is_16_bit
    if layout.is_depthwise:
        return _Traversal(1, 1, 1, 10)
    if layout.kernel.is_taps_first:
        return _Traversal(16, lanes if is_16_bit else 16, lanes, 10 if is_16_bit or is_sparse else 5)
    if is_sparse:
        block = 64 if is_16_bit else 128
    else:
        block = 32 if layout.hardware.macs <= 256 and at_once == 16 else 64
    return _Traversal(block, block, lanes, 1)


def _u85_taps(layout: Layout, group: int) -> Iterator[list[int]]:
    """The taps of each part of the kernel: each phase of the stride in turn, and its rows to and fro."""
    kernel, macs, gap = layout.kernel, layout.hardware.macs, 0
    if layout.is_depthwise and (macs > 256 or layout.is_16_bit):
        gap = 2 if macs <= 512 else 6
    stride_y, stride_x = kernel.stride if layout.is_depthwise or kernel.is_taps_first else (1, 1)
    for columns, rows in product(kernel.parts(1), kernel.parts(0)):
        taps = []
        for first_y, first_x in np.ndindex(stride_y, stride_x):
            for turn, y in enumerate(rows[first_y::stride_y]):
                row = [y * kernel.size[1] + x for x in columns[first_x::stride_x]]
                taps += row[::-1] if turn % 2 else row
        yield _grouped(taps, group, gap)


def u85_weights(
    layout: Layout, streams: tuple[bytes, ...], at_once: int, is_sparse: bool, is_fast: bool
) -> np.ndarray:
    """For the U85, which computes ``at_once`` output channels. Its decoders take turns with four of those."""
    traversal, decoders = _u85_traversal(layout, at_once, is_sparse), layout.hardware.decoders
    tap_lists, input_blocks = (
        list(_u85_taps(layout, traversal.taps_per_group)),
        _cut(layout.inputs, traversal.block),
    )
    parts = []
    for decoder in range(decoders):
        own = [lane for lane in range(at_once) if lane // 4 % decoders == decoder]
        for turn, outputs in enumerate(_cut(layout.outputs, layout.block_depth)):
            for inputs, taps in product(input_blocks[::-1] if turn % 2 else input_blocks, tap_lists):
                parts.append(_positions(layout.shape, traversal, outputs[::at_once], own, taps, inputs))
    order = np.concatenate(parts)
    if not is_fast:
        return _placed(layout.shape, order, np.concatenate([_decode_standard(each) for each in streams]))
    # The fast format has one stream, in which the decoders take turns with a group of taps.
    turn_length = at_once * traversal.per_pass * traversal.taps_per_group // decoders
    order = order.reshape(decoders, -1, turn_length).swapaxes(0, 1).ravel()
    return _placed(layout.shape, order, _decode_fast(streams[0], len(order)))
