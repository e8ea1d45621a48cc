"""Before quantization: ``x + 1.0`` or ``x > 1.0``, with ``x`` a tensor of rank 0
-> the same with ``full([], 1.0)``

Stock turns the number into a tensor of rank 1, which gives the result an axis that the float model's lacks.
It also passes the number through a float, so an integer of more than 53 bits gets such a tensor at any rank.
"""

from typing import Any

import torch
from torch.fx import Node

from arm_passes.passes.base.kinds import ARITHMETIC, BITWISE, COMPARISONS
from arm_passes.passes.base.nodes import aten, dtype_of, is_float, shape_of
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Rewrite

# Stock replaces the number in these whatever the dtype, and in the other targets only for floats.
_WITH_TENSOR = {
    getattr(aten, name).Scalar: getattr(aten, name).Tensor for name in (*ARITHMETIC, *COMPARISONS, *BITWISE)
}


class KeepRankZeroPass(Rewrite):
    """Gives the number in an operator on a single value, or a long integer, a tensor without axes."""

    targets = (
        *_WITH_TENSOR,
        *(getattr(aten, name).Tensor for name in ARITHMETIC),
        aten.rsub.Scalar,
        aten.div.Tensor_mode,
    )

    def decide(self, node: Node) -> Answer:
        has_number = not all(isinstance(each, Node) for each in node.args[:2])
        is_replaced = is_float(node) or node.target in _WITH_TENSOR
        is_long = node.target in _WITH_TENSOR and isinstance(n := node.args[1], int) and abs(n) > 2**53
        return REWRITE if has_number and is_replaced and (is_long or not shape_of(node)) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        values: list[Any] = [each.meta["val"] if isinstance(each, Node) else each for each in node.args[:2]]
        dtype = dtype_of(node) if is_float(node) else torch.result_type(*values)
        left, right = (
            each if isinstance(each, Node) else build.constant(each, dtype, 0) for each in node.args[:2]
        )
        if node.target is aten.rsub.Scalar:
            return build(aten.sub.Tensor, right, left)
        return build(_WITH_TENSOR.get(node.target, node.target), left, right, **node.kwargs)
