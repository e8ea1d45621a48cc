"""``split(x)`` of a dynamic tensor
-> one ``slice`` for each part that is used

Stock adds the lengths up as ints.
"""

from torch.fx import Node

from arm_passes.passes.base.nodes import first_input, operands
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Rewrite
from arm_passes.symbolic.canonical import touches_dynamic
from arm_passes.upstream.arm import edge


class DecomposeDynamicSplitPass(Rewrite):
    """Turns a split into slices."""

    targets = (edge.split_with_sizes_copy.default, edge.split_copy.Tensor)

    def decide(self, node: Node) -> Answer:
        return REWRITE if touches_dynamic(node) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        axis = operands(node)["dim"]
        lengths = [part.shape[axis] for part in node.meta["val"]]
        for item in list(node.users):
            index: int = item.args[1]  # type: ignore[assignment]
            start, end = sum(lengths[:index]), sum(lengths[: index + 1])
            part = build(edge.slice_copy.Tensor, first_input(node), axis, start, end)
            part.meta["input_qparams"] = node.meta.get("input_qparams", {})
            part.meta["output_qparams"] = item.meta.get("output_qparams", {})
            item.replace_all_uses_with(part)
        return node
