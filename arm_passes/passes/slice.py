"""``slice(x, dim, start, end, step)`` or ``split(x)`` on a dynamic tensor
-> ``tosa.SLICE(x, starts, sizes)``; with a step, the first column of ``x`` viewed as rows of that length

Stock takes int bounds only, and branches on the size for a step.
"""

import math

from torch.fx import Node

from arm_passes.passes.fit import fit
from arm_passes.passes.rewrite import Builder, Rewrite, first_input, operands, shape_of
from arm_passes.symbolic.canonical import touches_dynamic
from arm_passes.symbolic.ranges import Size, larger
from arm_passes.upstream.arm import edge


def take(build: Builder, x: Node, axis: int, start: Size, count: Size, step: int = 1) -> Node:
    """``count`` elements along ``axis``, from ``start`` on."""
    shape = shape_of(x)
    if isinstance(count, int) and count == 1:
        step = 1
    covered = fit(build, x, {axis: (-start, start + count * step - shape[axis])})
    if step == 1:
        return covered
    # Four dimensions whatever the rank, to stay under TOSA's limit of six.
    rows = build.view(covered, [math.prod(shape[:axis]), count, step, math.prod(shape[axis + 1 :])])
    return build.view(fit(build, rows, {2: (0, 1 - step)}), [*shape[:axis], count, *shape[axis + 1 :]])


class RewriteDynamicSlicePass(Rewrite):
    """Turns slices and splits into ``SLICE``."""

    targets = (edge.slice_copy.Tensor, edge.split_with_sizes_copy.default, edge.split_copy.Tensor)

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        if not touches_dynamic(node):
            return None
        x, named = first_input(node), operands(node)
        axis = named["dim"] % len(shape_of(x))
        if node.target == edge.slice_copy.Tensor:
            start = 0 if named["start"] is None else named["start"]
            if start < 0:  # Forbidden as a guard, should the sign vary.
                start = larger(start + shape_of(x)[axis], 0)
            return take(build, x, axis, start, shape_of(node)[axis], named["step"])
        lengths = [part.shape[axis] for part in node.meta["val"]]
        for item in list(node.users):
            index: int = item.args[1]  # type: ignore[assignment]
            item.replace_all_uses_with(take(build, x, axis, sum(lengths[:index]), lengths[index]))
        return node
