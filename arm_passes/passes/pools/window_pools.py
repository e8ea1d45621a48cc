"""An adaptive pool of a dynamic image, an adaptive max pool, or a dilated max pool
-> for one axis after the other, a reduction of each window, or of each tap's slice

TOSA's pools take one window size and no dilation. Declined: an adaptive pool whose output size is dynamic.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Node

from arm_passes.passes.base.nodes import first_input, is_float, shape_of
from arm_passes.passes.base.quantized import is_between_q_and_dq, is_computable, magnitude, replace_values
from arm_passes.passes.base.rewrite import LEAVE, TAKE, Answer, Builder, Declined, Rewrite
from arm_passes.passes.base.size_tensors import quotient
from arm_passes.passes.base.slices import padded
from arm_passes.passes.base.windows import Window, windows_of
from arm_passes.symbolic.canonical import is_dynamic
from arm_passes.symbolic.declared import LARGEST_SIZE
from arm_passes.symbolic.ranges import Size, always_equal, bounds
from arm_passes.upstream.arm import edge

_FRACTION = 64  # An int8 average keeps six binary places between the two axes.


def _pooled_axes(node: Node) -> dict[int, Size]:
    """The output size of each axis that an adaptive pool changes."""
    before, value = shape_of(first_input(node)), node.meta["val"]
    after = (value if torch.is_tensor(value) else value[0]).shape
    return {
        axis: after[axis] for axis in range(len(before))[-2:] if not always_equal(before[axis], after[axis])
    }


def _windows(build: Builder, x: Node, axis: int, count: Any) -> Iterator[tuple[Node, Size]]:
    size = shape_of(x)[axis]
    for index in range(count):
        start, end = index * size // count, ((index + 1) * size + count - 1) // count
        yield build.slice(x, axis, start, end), end - start


def _mean(build: Builder, window: Node, axis: int, length: Size) -> Node:
    total = build(edge.sum.dim_IntList, window, [axis], True, dtype=window.meta["val"].dtype)
    return build(edge.div.Scalar, total, length) if is_float(total) else quotient(build, total, length)


class DecomposeAdaptivePoolPass(Rewrite):
    """Turns an adaptive pool into a reduction for each row and column of its result."""

    targets = (edge._adaptive_avg_pool2d.default, edge.adaptive_max_pool2d.default)

    def decide(self, node: Node) -> Answer:
        shape, axes = shape_of(first_input(node)), _pooled_axes(node)
        if is_dynamic(list(axes.values())):
            raise Declined("its number of windows varies; pool to a fixed size, or use a fixed kernel")
        if is_dynamic(shape[-2:]) and not is_computable(node):
            raise Declined("its indices are used, or it is not quantized on both sides")
        most = LARGEST_SIZE // (magnitude(node) * _FRACTION) if is_between_q_and_dq(node) else math.inf
        if any(bounds(shape[axis] // count)[1] + 2 > most for axis, count in axes.items()):
            raise Declined(f"its int32 sum holds windows of {most}; declare a smaller maximum")
        is_quantized_maximum = node.target == edge.adaptive_max_pool2d.default and is_between_q_and_dq(node)
        return TAKE if (is_quantized_maximum or is_dynamic(shape[-2:])) and is_computable(node) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        is_mean = node.target == edge._adaptive_avg_pool2d.default

        def pool(x: Node) -> tuple[Node, float]:
            gain = _FRACTION if is_mean and not is_float(x) else 1
            x = build(edge.mul.Scalar, x, gain) if gain > 1 else x
            for axis, count in _pooled_axes(node).items():
                parts = [
                    _mean(build, window, axis, length)
                    if is_mean
                    else build(edge.amax.default, window, [axis], True)
                    for window, length in _windows(build, x, axis, count)
                ]
                x = build(edge.cat.default, parts, axis) if len(parts) > 1 else parts[0]
            return x, 1 / gain

        return replace_values(node, build, pool)


def _largest_tap(build: Builder, x: Node, axis: int, window: Window, count: Size) -> Node:
    lowest = -math.inf if is_float(x) else -(2**30)
    x = padded(build, x, axis, window.padding, window.padding + window.stride - 1, lowest)
    starts = range(0, window.span, window.dilation)
    result, *taps = (
        build.slice(x, axis, s, s + (count - 1) * window.stride + 1, window.stride) for s in starts
    )
    for tap in taps:
        result = build(edge.maximum.default, result, tap)
    return result


class DecomposeDilatedMaxPoolPass(Rewrite):
    """Turns a dilated max pool into the maximum of strided slices."""

    targets = (edge.max_pool2d.default, edge.max_pool2d_with_indices.default)

    def decide(self, node: Node) -> Answer:
        dilated = [window for window in windows_of(node).values() if window.dilation > 1]
        is_beyond_stock = is_dynamic(shape_of(first_input(node))) or any(each.stride > 1 for each in dilated)
        return TAKE if dilated and is_beyond_stock and is_computable(node) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        value = node.meta["val"]

        def pool(x: Node) -> tuple[Node, float]:
            for axis, window in windows_of(node).items():
                x = _largest_tap(
                    build, x, axis, window, (value if torch.is_tensor(value) else value[0]).shape[axis]
                )
            return x, 1

        return replace_values(node, build, pool)
