"""Before quantization: ``addmm(b, x, w)``
-> ``mm(x, w) + b``

Stock multiplies both terms by 1, which costs two operators and two roundings.
"""

from torch.fx import Node

from arm_passes.passes.base.nodes import aten, operands
from arm_passes.passes.base.rewrite import Builder, Respelling


class SplitAddmmPass(Respelling):
    targets = (aten.addmm.default,)

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        bias, x, weight, beta, alpha = operands(node).values()
        if (beta, alpha) != (1, 1):
            return None
        return build(aten.add.Tensor, build(aten.mm.default, x, weight), bias)
