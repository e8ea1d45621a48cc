"""``slice_scatter(x, source, dim, start, end, step)`` or ``select_scatter``, before quantization or after
-> ``cat([head of x, source, tail of x], dim)``; or ``where(mask, padded source, x)``, if there is a step
or a part is empty at some sizes only

Stock needs a concrete length, and quantizes neither operator.
"""

import torch
from torch.fx import Node

from arm_passes.passes.base.nodes import in_both_dialects, operands, shape_of
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Rewrite
from arm_passes.passes.base.slices import offset_of, padded
from arm_passes.symbolic.canonical import touches_dynamic
from arm_passes.symbolic.ranges import Size, bounds
from arm_passes.upstream.arm import aten_op


def _spread(build: Builder, x: Node, axis: int, start: Size, step: int, size: Size) -> Node:
    """The elements of ``x`` at ``start``, ``start + step`` and so on of an axis of zeros."""
    shape = shape_of(x)
    head, count, tail = shape[:axis], shape[axis], shape[axis + 1 :]
    if step > 1:
        rows = padded(build, build.view(x, [*head, count, 1, *tail]), axis + 1, 0, step - 1)
        x = build.view(rows, [*head, count * step, *tail])
    x = padded(build, x, axis, start, size - start - (count - 1) * step - 1)
    return build.slice(x, axis, 0, size) if step > 1 else x


class DecomposeDynamicSliceScatterPass(Rewrite):
    """Turns a write to a slice into operators that only move data."""

    targets = in_both_dialects("slice_scatter.default", "select_scatter.default")

    def decide(self, node: Node) -> Answer:
        is_before_quantization = aten_op(node.target) is node.target
        return REWRITE if is_before_quantization or touches_dynamic(node) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        x, source, axis, start, *rest = operands(node).values()
        shape = shape_of(x)
        axis %= len(shape)
        step, size, source = rest[-1] if rest else 1, shape[axis], build.cast(source, x.meta["val"].dtype)
        if not rest:
            source = build.view(source, [*shape[:axis], 1, *shape[axis + 1 :]])
        start, count = offset_of(start, size), shape_of(source)[axis]
        spans = [(0, start), (start + count, size)]
        lengths = [bounds(end - first) for first, end in spans]
        if step == 1 and all(least > 0 or most == 0 for least, most in lengths):
            head, tail = (
                [build.slice(x, axis, *span)] if most else []
                for span, (_, most) in zip(spans, lengths, strict=True)
            )
            return build(build.ops.cat.default, [*head, source, *tail], axis) if head or tail else source
        line = [count if each == axis else 1 for each in range(len(shape))]
        mask = build(build.ops.full.default, line, True, dtype=torch.bool)
        mask, source = (_spread(build, each, axis, start, step, size) for each in (mask, source))
        return build(build.ops.where.self, mask, source, x)
