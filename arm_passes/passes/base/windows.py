"""The arithmetic of a sliding window along one axis, for ints and SymInts alike.

torch ignores what is left after the last window. TOSA requires the last window to end exactly at the end
of the padded input, so the trailing padding depends on the size, and may be negative.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from arm_passes.passes.base.nodes import dtype_of, first_input, input_qparams, operands, shape_of
from arm_passes.passes.base.rewrite import Declined
from arm_passes.symbolic.canonical import is_dynamic
from arm_passes.symbolic.ranges import Size, settled, smaller
from arm_passes.upstream.arm import tosa

TO_CHANNELS_LAST = [0, 2, 3, 1]
TO_CHANNELS_FIRST = [0, 3, 1, 2]


@dataclass(frozen=True)
class Window:
    """A window and the padding that torch adds on each side."""

    kernel: int
    stride: int = 1
    padding: int = 0
    dilation: int = 1
    ceil_mode: bool = False

    @property
    def span(self) -> int:
        """From the first element that the window reads to its last."""
        return self.dilation * (self.kernel - 1) + 1

    def count(self, size: Size) -> Size:
        """How many windows torch places on ``size`` elements."""
        # In ceil mode a window may overhang, but must start before the trailing padding.
        overhang = min(self.stride - 1, self.span - self.padding - 1) if self.ceil_mode else 0
        return (size + 2 * self.padding + overhang - self.span) // self.stride + 1

    def trailing_padding(self, size: Size, count: Size | None = None) -> Size:
        """How far the last window reaches past the input: negative if it stops short."""
        count = self.count(size) if count is None else count
        return settled((count - 1) * self.stride + self.span - self.padding - size)


def _per_axis(value: Any, rank: int) -> list[int]:
    values = [value] if isinstance(value, int) else list(value)
    return values * rank if len(values) == 1 else values


def windows_of(node: Node) -> dict[int, Window]:
    """The window on each spatial axis of an edge convolution or 2-D pool."""
    named = operands(node)
    kernel = shape_of(named["weight"])[2:] if "weight" in named else _per_axis(named["kernel_size"], 2)
    given = (named["stride"] or kernel, named["padding"], named.get("dilation", 1))
    columns = zip(kernel, *(_per_axis(value, len(kernel)) for value in given), strict=True)
    first_axis = len(shape_of(first_input(node))) - len(kernel)
    return {
        axis: Window(size, stride, padding, dilation, named.get("ceil_mode", False))
        for axis, (size, stride, padding, dilation) in enumerate(columns, first_axis)
    }


def trailing_of(node: Node, axis: int) -> Size:
    """The trailing padding of an edge operator, for the very output size that torch traced."""
    return windows_of(node)[axis].trailing_padding(shape_of(first_input(node))[axis], shape_of(node)[axis])


def neutral_value(node: Node) -> float:
    """What a TOSA convolution or max pool pads with."""
    dtype = dtype_of(first_input(node))
    if node.target == tosa.MAX_POOL2D.default:
        return -torch.inf if dtype.is_floating_point else torch.iinfo(dtype).min
    return 0 if dtype.is_floating_point else input_qparams(node).get_zp_per_tensor()


def check_weight(node: Node) -> None:
    """Declines an operator that becomes a convolution, if its window varies."""
    if (weight := operands(node).get("weight")) and is_dynamic(shape_of(weight)):
        raise Declined("its weight has a dynamic shape")


def split_padding(
    window: Window, trailing: Size, counts_padding: bool, counts_overhang: bool
) -> tuple[Size, ...]:
    """(before, after) to add to or crop from the input, then (before, after) for the operator itself."""
    before = window.padding if counts_padding else 0
    after = trailing if counts_overhang else settled(smaller(trailing, before))
    return before, after, window.padding - before, settled(trailing - after)
