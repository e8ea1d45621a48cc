"""``pad(x, amounts, mode)`` on the CPU
-> the padding operator of that mode, or for a circular one a slice of ``cat([x, x, x])``

exir was asked to keep ``pad`` whole for the delegate, and the runtime has no kernel for it.
"""

from torch.fx import Node

from arm_passes.passes.base.nodes import operands, shape_of
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Rewrite
from arm_passes.upstream.arm import TAG, edge


class DecomposeCpuPadPass(Rewrite):
    """Gives a ``pad`` that was not delegated operators that the runtime has."""

    targets = (edge.pad.default,)

    def decide(self, node: Node) -> Answer:
        return LEAVE if TAG in node.meta else REWRITE

    def rewrite(self, node: Node, build: Builder) -> Node:
        x, amounts, mode, value = operands(node).values()
        if mode == "constant":
            return build(edge.constant_pad_nd.default, x, amounts, value or 0)
        if mode != "circular":
            kind = "reflection" if mode == "reflect" else "replication"
            return build(getattr(edge, f"{kind}_pad{len(amounts) // 2}d").default, x, amounts)
        for index, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True), 1):
            axis, size = len(shape_of(x)) - index, shape_of(x)[-index]
            x = build.slice(build(edge.cat.default, [x, x, x], axis), axis, size - before, 2 * size + after)
        return x
