"""``x.view(-1, 4)`` of a static tensor
-> the same view, with every size written out

Stock moves two views with equal arguments past the operator that reads both. With a -1 their shapes can
differ, and ``a.view(-1, 4) * b.view(-1, 4)`` is then broadcast along the wrong axis.
"""

from torch.fx import Node

from arm_passes.passes.base.nodes import operands, shape_of
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Rewrite
from arm_passes.symbolic.canonical import touches_dynamic
from arm_passes.upstream.arm import edge


class SpellOutViewsPass(Rewrite):
    """Makes equal arguments of two views mean equal shapes."""

    targets = (edge.view_copy.default,)

    def decide(self, node: Node) -> Answer:
        return REWRITE if not touches_dynamic(node) and -1 in operands(node)["size"] else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        node.update_arg(1, shape_of(node))
        return node
