"""``x[start:]`` in the edge program
-> the same slice, with its end spelled out

Arm's support check counts a slice's arguments, and export leaves out those that have their default.
"""

from torch.fx import Node

from arm_passes.passes.base.nodes import operands, shape_of
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Rewrite
from arm_passes.symbolic.canonical import touches_dynamic
from arm_passes.upstream.arm import edge


class SpellOutSliceBoundsPass(Rewrite):
    """For fixed sizes. The copy of a dynamic graph that Arm's checks see has its bounds already."""

    targets = (edge.slice_copy.Tensor,)

    def decide(self, node: Node) -> Answer:
        return REWRITE if len(node.args) < 4 and not touches_dynamic(node) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        x, axis, start, end, step = operands(node).values()
        return build.slice(x, axis, start or 0, shape_of(x)[axis] if end is None else end, step)
