"""A linear or trilinear resize by a factor that leaves an axis at its size, as 1.1 does to 9 elements
-> one bilinear resize for each axis

torch copies such an axis, but its decomposition of these two operators applies the factor all the same. So
this runs before exir decomposes them.
"""

import math

from torch.fx import Node

from arm_passes.passes.base.nodes import aten, first_input, operands, shape_of
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Respelling
from arm_passes.symbolic.ranges import bounds


class LinearResizeAsBilinearPass(Respelling):
    """Turns a linear or trilinear resize into bilinear ones, which exir does not decompose."""

    targets = (aten.upsample_linear1d.vec, aten.upsample_trilinear3d.vec)

    def decide(self, node: Node) -> Answer:
        named = operands(node)
        axes = zip(shape_of(first_input(node))[2:], named["scale_factors"] or (), strict=False)
        may_keep_a_size = any(
            factor > 1 and int((least := bounds(size)[0]) * factor) == least for size, factor in axes
        )
        return REWRITE if may_keep_a_size and not named["align_corners"] else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        x = first_input(node)
        for axis, factor in enumerate(operands(node)["scale_factors"], 2):
            shape = shape_of(x)
            head, tail = shape[:axis], shape[axis + 1 :]
            image = build.view(x, [head[0], math.prod(head[1:]), shape[axis], math.prod(tail)])
            image = build(aten.upsample_bilinear2d.vec, image, None, False, [factor, 1.0])
            x = build.view(image, [*head, shape_of(image)[2], *tail])
        return x
