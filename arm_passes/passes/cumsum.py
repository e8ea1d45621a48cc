"""``cumsum(x, dim)`` along a dynamic axis, or of integers
-> ``x += shift(x, 1)``, ``x += shift(x, 2)``, ``x += shift(x, 4)`` and so on, up to its declared maximum

Stock makes it a convolution as long as the axis. Declined: an int8 sum that can overflow 32 bits.
"""

from typing import Any

import torch
from torch.fx import Node

from arm_passes.passes.rewrite import Builder, Declined, Rewrite, dtype_of, first_input, operands, shape_of
from arm_passes.passes.slice_scatter import padded
from arm_passes.passes.wide import is_between_q_and_dq, is_computable, magnitude, replace_values
from arm_passes.symbolic.canonical import is_dynamic
from arm_passes.symbolic.ranges import LARGEST_SIZE, Size, bounds, smaller
from arm_passes.upstream.arm import edge


def _length(node: Node) -> Size:
    return (shape_of(node) or [1])[operands(node)["dim"]]


def _running_sum(build: Builder, x: Node, axis: int) -> Node:
    size = shape_of(x)[axis]
    for bit in range((bounds(size)[1] - 1).bit_length()):
        shift = 2**bit if bit < 8 else smaller(2**bit, size)  # Short inputs are spared a long padding.
        x = build(edge.add.Tensor, x, build.slice(padded(build, x, axis, shift, 0), axis, 0, size))
    return x


class DecomposeDynamicCumsumPass(Rewrite):
    """Turns a running sum into a logarithmic number of additions."""

    targets = (edge.cumsum.default,)

    @classmethod
    def takes(cls, node: Node, spec: Any) -> bool:
        if dtype_of(node) == dtype_of(first_input(node)) == torch.int32:
            return bool(shape_of(node)) and not spec.is_U55_subset
        # Stock takes a convolution with one tap for a depthwise one, whose weights it does not quantize.
        is_beyond_stock = is_dynamic(length := _length(node)) or (length == 1 and is_between_q_and_dq(node))
        return bool(shape_of(node) and is_beyond_stock) and is_computable(node, spec)

    @classmethod
    def check(cls, node: Node, spec: Any) -> None:
        if is_between_q_and_dq(node) and bounds(_length(node))[1] > (most := LARGEST_SIZE // magnitude(node)):
            raise Declined(f"its int32 sum holds {most} terms; declare a maximum no larger than that")

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        if not self.is_taken(node):
            return None
        axis = operands(node)["dim"] % len(shape_of(node))
        if dtype_of(node) == torch.int32:
            return _running_sum(build, first_input(node), axis)
        return replace_values(node, build, lambda x: (_running_sum(build, x, axis), 1))
