"""``slice(x, dim, start, end, step)`` on a dynamic tensor
-> ``tosa.SLICE(x, starts, sizes)``; with a step, the first column of ``x`` viewed as rows of that length

Stock takes int bounds only, and branches on the size for a step. With a step it also wraps a start that lies
before the axis, as in ``x[-15::2]`` of 8 elements, where torch clamps it.
"""

import math

from torch.fx import Node

from arm_passes.passes.exact_slice import offset_of
from arm_passes.passes.fit import fit
from arm_passes.passes.rewrite import Builder, Rewrite, operands, shape_of
from arm_passes.symbolic.canonical import touches_dynamic
from arm_passes.symbolic.ranges import Size
from arm_passes.upstream.arm import edge


def take(build: Builder, x: Node, axis: int, start: Size, count: Size, step: int = 1) -> Node:
    """``count`` elements along ``axis``, from ``start`` on."""
    shape = shape_of(x)
    if isinstance(count, int) and count == 1:
        step = 1
    margins = {axis: (-start, start + count * step - shape[axis])}
    if step == 1:
        return fit(build, x, margins, None)
    covered = fit(build, x, margins)
    # Four dimensions whatever the rank, to stay under TOSA's limit of six.
    rows = build.view(covered, [math.prod(shape[:axis]), count, step, math.prod(shape[axis + 1 :])])
    return build.view(fit(build, rows, {2: (0, 1 - step)}), [*shape[:axis], count, *shape[axis + 1 :]])


class ClampStridedSlicePass(Rewrite):
    """Starts a static slice at 0, if it has a step and starts before its axis."""

    targets = (edge.slice_copy.Tensor,)

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        x, axis, start, _, step = operands(node).values()
        if touches_dynamic(node) or step == 1 or (start or 0) >= -shape_of(x)[axis]:
            return None
        node.update_arg(2, 0)
        return node


class RewriteDynamicSlicePass(Rewrite):
    """Turns slices into ``SLICE``."""

    targets = (edge.slice_copy.Tensor,)

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        x, axis, start, _, step = operands(node).values()
        if not touches_dynamic(node) and step == 1:
            return None
        axis %= len(shape_of(x))
        start = offset_of(start, shape_of(x)[axis])
        return take(build, x, axis, start, shape_of(node)[axis], step)
