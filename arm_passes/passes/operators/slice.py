"""``slice(x, dim, start, end, step)`` on a dynamic tensor
-> ``tosa.SLICE(x, starts, sizes)``; with a step, the first column of ``x`` viewed as rows of that length

Stock takes int bounds only, and branches on the size for a step. With a step it also wraps a start that lies
before the axis, as in ``x[-15::2]`` of 8 elements, where torch clamps it.
"""

from torch.fx import Node

from arm_passes.passes.base.nodes import operands, shape_of
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Rewrite
from arm_passes.passes.base.slices import every_nth, offset_of
from arm_passes.symbolic.canonical import touches_dynamic
from arm_passes.upstream.arm import edge


class ClampStridedSlicePass(Rewrite):
    """Starts a static slice at 0, if it has a step and starts before its axis."""

    targets = (edge.slice_copy.Tensor,)

    def decide(self, node: Node) -> Answer:
        x, axis, start, _, step = operands(node).values()
        return LEAVE if touches_dynamic(node) or step == 1 or (start or 0) >= -shape_of(x)[axis] else REWRITE

    def rewrite(self, node: Node, build: Builder) -> Node:
        node.update_arg(2, 0)
        return node


class RewriteDynamicSlicePass(Rewrite):
    """Turns slices into ``SLICE``."""

    targets = (edge.slice_copy.Tensor,)

    def decide(self, node: Node) -> Answer:
        return REWRITE if touches_dynamic(node) or operands(node)["step"] != 1 else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        x, axis, start, _, step = operands(node).values()
        axis %= len(shape_of(x))
        start = offset_of(start, shape_of(x)[axis])
        return every_nth(build, x, axis, start, shape_of(node)[axis], step)
