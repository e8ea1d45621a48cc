"""``y.squeeze_(0)``, or any other change of a tensor's shape in place
-> ``y.squeeze(0)``, which later readers of ``y`` read in an exported graph

Where a size is derived, as ``3 * h + 2``, torch crashes when it decomposes the first form. Arm's quantizer
writes that form too, for a vector times a matrix.
"""

import torch
from torch.fx import Node

from arm_passes.passes.base.known_values import out_of_place
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Rewrite


class ViewInsteadOfWritePass(Rewrite):
    """Takes each operator that torch tags as a view in place."""

    def decide(self, node: Node) -> Answer:
        is_view = torch.Tag.inplace_view in getattr(node.target, "tags", ())
        return REWRITE if is_view and out_of_place(node.target) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        node.target = out_of_place(node.target)
        return node
