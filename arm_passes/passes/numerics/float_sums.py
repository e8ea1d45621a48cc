"""A float sum along an axis of more than 4,096 elements
-> sums of 128 elements, then sums of 128 of those, and so on

TOSA may add the terms one after another, as its reference model does. The error then grows with their number:
300,000 equal terms are off by 0.3%, and a sum of ones stops growing at 2**24. torch adds in stages too.
Means, variances, norms and softmaxes have become sums by now.
"""

import math
from typing import Any

from torch.fx import Node

from arm_passes.passes.base.nodes import dtype_of, first_input, shape_of
from arm_passes.passes.base.reductions import reduced_axes
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Rewrite
from arm_passes.passes.base.slices import fit
from arm_passes.symbolic.declared import declared_range
from arm_passes.symbolic.ranges import Size, bounds, example_value
from arm_passes.upstream.arm import edge

MOST_IN_A_ROW = 4096
_BLOCK = 128


def _longest(size: Size) -> int:
    """Without a maximum, ExecuTorch refuses more than the example's size."""
    if isinstance(size, int):
        return size
    node: Any = size.node
    has_maximum = all(declared_range(each, node.shape_env)[1] for each in node.expr.free_symbols)
    return bounds(size)[1] if has_maximum else example_value(size)


def _long_axes(node: Node) -> list[int]:
    shape = shape_of(first_input(node))
    return [axis for axis in reduced_axes(node) if _longest(shape[axis]) > MOST_IN_A_ROW]


def _sums_of_blocks(build: Builder, x: Node, axis: int) -> Node:
    shape = shape_of(x)
    head, tail, count = shape[:axis], shape[axis + 1 :], (shape[axis] + _BLOCK - 1) // _BLOCK
    whole = fit(build, x, {axis: (0, -shape[axis] % _BLOCK)})
    # Four dimensions whatever the rank, to stay under TOSA's limit of six.
    blocks = build.view(whole, [math.prod(head), count, _BLOCK, math.prod(tail)])
    return build.view(build(edge.sum.dim_IntList, blocks, [2], True), [*head, count, *tail])


class SumInStagesPass(Rewrite):
    """Keeps the rounding error of a float sum from growing with its length."""

    targets = (edge.sum.dim_IntList,)

    def decide(self, node: Node) -> Answer:
        is_float = dtype_of(first_input(node)).is_floating_point and not node.meta.get("input_qparams")
        return REWRITE if is_float and _long_axes(node) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        x = first_input(node)
        for axis in _long_axes(node):
            most = _longest(shape_of(x)[axis])
            while most > _BLOCK:
                x, most = _sums_of_blocks(build, x, axis), math.ceil(most / _BLOCK)
        return build.again(node, self=x)
