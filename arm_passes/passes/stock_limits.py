"""The operators that only stock's passes lower, and the uses of them that those get wrong or cannot do."""

from typing import Any

from torch.fx import Node

from arm_passes.passes.rewrite import (
    Declined,
    Rewrite,
    dtype_of,
    is_quantized,
    operands,
    same_shape,
    shape_of,
)
from arm_passes.symbolic.canonical import touches_dynamic
from arm_passes.upstream.arm import edge
from arm_passes.upstream.older_releases import WHY_NO_CONVERTING_COPY


def _copy(node: Node) -> str | None:
    source = operands(node)["src"]
    casts = dtype_of(source) != dtype_of(node)
    if casts and is_quantized(node):
        return "its source has another dtype and is not quantized"
    return WHY_NO_CONVERTING_COPY if casts or not same_shape(shape_of(source), shape_of(node)) else None


def _topk(node: Node) -> str | None:
    return "Arm's lowering needs a fixed number of rows and columns" if touches_dynamic(node) else None


_REASONS = {
    edge.copy.default: _copy,
    edge.topk.default: _topk,
}


class StockLimits(Rewrite):
    """Declines on behalf of stock's passes, and rewrites nothing."""

    targets = tuple(_REASONS)

    @classmethod
    def check(cls, node: Node, spec: Any) -> None:
        if reason := _REASONS[node.target](node):
            raise Declined(reason)
