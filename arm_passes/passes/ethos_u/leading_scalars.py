"""A binary operator of rank 5 or more whose first operand has one element, on the U55 and U65
-> the same at rank 4

Vela 5.2.0 reshapes the other operand and the result to be deeper, and leaves the first at its rank.
"""

import math

from torch.fx import Node

from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Rewrite
from arm_passes.passes.ethos_u.vela_graph import is_u85, reshaped, sizes_of


def _at_rank_four(build: Builder, x: Node) -> Node:
    sizes = sizes_of(x)
    return reshaped(build, x, [math.prod(sizes[:-3]), *sizes[-3:]])


class FlattenAroundScalarsPass(Rewrite):
    targets = ("ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM")

    def decide(self, node: Node) -> Answer:
        first, result = sizes_of(node.all_input_nodes[0]), sizes_of(node)
        is_due = len(result) > 4 and math.prod(first) == 1 < math.prod(result[:-3]) and result[-1] < 8
        return REWRITE if is_due and not is_u85() else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        operands = [_at_rank_four(build, each) for each in node.all_input_nodes]
        return reshaped(build, build.inheriting(node.target, *operands, **node.kwargs), sizes_of(node))
