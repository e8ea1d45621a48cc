"""``full_like(x, value)`` in a delegate
-> ``full([sizes of x], value)``

Otherwise ``x`` becomes an input of the delegate that is never read, which the Ethos-U runtime refuses.
"""

from torch.fx import Node

from arm_passes.passes.base.nodes import dtype_of, shape_of
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Rewrite
from arm_passes.upstream.arm import TAG, edge


class DetachFillsPass(Rewrite):
    """Replaces a delegated ``full_like`` by ``full``, in the tagged edge program."""

    targets = (edge.full_like.default,)

    def decide(self, node: Node) -> Answer:
        return REWRITE if TAG in node.meta else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        return build(edge.full.default, shape_of(node), node.args[1], dtype=dtype_of(node))
