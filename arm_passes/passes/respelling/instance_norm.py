"""``instance_norm(x)``
-> a group norm with one channel in each group; or a batch norm, if it uses running statistics

torch defines it by a batch norm in training mode, which Arm's backend neither quantizes nor lowers.
"""

from torch.fx import Node

from arm_passes.passes.base.nodes import aten, operands, shape_of
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Respelling
from arm_passes.symbolic.canonical import is_dynamic


class RespellInstanceNormPass(Respelling):
    """Leaves alone a norm that updates its running statistics."""

    targets = (aten.instance_norm.default,)

    def decide(self, node: Node) -> Answer:
        named = operands(node)
        is_updating = named["use_input_stats"] and named["running_mean"] is not None
        return LEAVE if is_updating or is_dynamic(shape_of(node)[1]) else REWRITE

    def rewrite(self, node: Node, build: Builder) -> Node:
        x, weight, bias, mean, variance, uses_input, momentum, eps, _ = operands(node).values()
        if uses_input:
            result = build(aten.group_norm.default, x, shape_of(x)[1], weight, bias, eps)
        else:
            result = build(
                aten.batch_norm.default, x, weight, bias, mean, variance, False, momentum, eps, False
            )
        return build.laid_out_like(result, node)
