"""Before quantization: ``x + 1.0``, with ``x`` a tensor of rank 0
-> ``x + full([], 1.0)``

Stock turns the number into a tensor of rank 1, which gives the result an axis that the float model's lacks.
"""

from torch.fx import Node

from arm_passes.passes.base.nodes import aten, dtype_of, is_float, shape_of
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Rewrite


class KeepRankZeroPass(Rewrite):
    """Gives the number in arithmetic on a single value a tensor without axes."""

    targets = (
        aten.add.Tensor,
        aten.sub.Tensor,
        aten.rsub.Scalar,
        aten.mul.Tensor,
        aten.div.Tensor,
        aten.div.Tensor_mode,
    )

    def decide(self, node: Node) -> Answer:
        return (
            LEAVE
            if not is_float(node) or shape_of(node) or all(isinstance(each, Node) for each in node.args[:2])
            else REWRITE
        )

    def rewrite(self, node: Node, build: Builder) -> Node:
        left, right = (
            each if isinstance(each, Node) else build.constant(each, dtype_of(node), 0)
            for each in node.args[:2]
        )
        if node.target is aten.rsub.Scalar:
            return build(aten.sub.Tensor, right, left)
        return build(node.target, left, right, **node.kwargs)
