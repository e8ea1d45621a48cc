"""For training: ``num_batches_tracked += 1`` -> nothing, and an attention with dropout -> one without

Both would ship. torchao removes the counter of a ``BatchNorm2d`` only, and Arm decomposes that dropout into
operators that cannot be turned off.
"""

from torch.fx import Node

from arm_passes.passes.base.nodes import aten, first_input, operands
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Rewrite


def _is_counter(node: Node) -> bool:
    return node.op == "get_attr" and str(node.target).endswith("num_batches_tracked")


class RemoveTrainingExtrasPass(Rewrite):
    """Removes what only training does, and ``convert_pt2e`` could not undo."""

    targets = (aten.add_.Tensor, aten.scaled_dot_product_attention.default)

    def decide(self, node: Node) -> Answer:
        is_extra = (
            _is_counter(first_input(node)) if node.target is aten.add_.Tensor else operands(node)["dropout_p"]
        )
        return REWRITE if is_extra else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        return first_input(node) if node.target is aten.add_.Tensor else build.again(node, dropout_p=0.0)
