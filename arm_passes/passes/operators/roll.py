"""``roll(x, shift, dim)`` of a dynamic tensor
-> a slice of ``cat([x, x], dim)``

Stock needs a fixed size, and exir's own decomposition computes int64 indices.
"""

import math

from torch.fx import Node

from arm_passes.passes.base.nodes import operands, shape_of
from arm_passes.passes.base.quantized import is_computable
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, TAKE, Answer, Builder, Rewrite
from arm_passes.symbolic.canonical import touches_dynamic
from arm_passes.symbolic.ranges import bounds
from arm_passes.upstream.arm import edge


class DecomposeDynamicRollPass(Rewrite):
    """Turns ``roll`` into a concatenation and a slice."""

    targets = (edge.roll.default,)

    def decide(self, node: Node) -> Answer:
        if not touches_dynamic(node):
            return LEAVE
        return TAKE if is_computable(node) else REWRITE

    def rewrite(self, node: Node, build: Builder) -> Node:
        x, shifts, axes = operands(node).values()
        x = x if axes else build.view(x, [math.prod(shape_of(x))])
        for shift, axis in zip(shifts, axes or [0], strict=True):
            size = shape_of(x)[axis]
            is_within = bounds(shift)[0] >= 0 and bounds(size - shift)[0] >= 0
            start = size - (shift if is_within else shift % size)
            x = build.slice(build(edge.cat.default, [x, x], axis), axis, start, start + size)
        return build.view(x, shape_of(node))
