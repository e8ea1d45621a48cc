"""The operators that only stock's passes lower, and the uses of them that those get wrong or cannot do."""

from typing import Any

from torch.fx import Node

from arm_passes.passes.rewrite import (
    Declined,
    Rewrite,
    dtype_of,
    first_input,
    is_quantized,
    operands,
    same_shape,
    shape_of,
)
from arm_passes.symbolic.canonical import is_dynamic, touches_dynamic
from arm_passes.symbolic.ranges import always_equal, bounds
from arm_passes.upstream.arm import edge
from arm_passes.upstream.older_releases import WHY_NO_CONVERTING_COPY


def _adaptive_pool(node: Node) -> str | None:
    if is_dynamic(shape_of(first_input(node))[-2:]):
        return "its windows depend on a dynamic height or width; only an average to 1 x 1 is lowered"
    return None


def _resize(node: Node) -> str | None:
    for before, after in zip(shape_of(first_input(node))[-2:], shape_of(node)[-2:], strict=True):
        if not is_dynamic([before, after]):
            continue
        if operands(node).get("align_corners"):
            return (
                "with align_corners its scale varies with the size, and Arm's lowering needs a constant one"
            )
        if not always_equal(after * bounds(before)[0], before * bounds(after)[0]):
            return "its ratio of output size to input size varies, and Arm's lowering needs a fixed one"
    return None


def _cumsum(node: Node) -> str | None:
    if touches_dynamic(node) and is_dynamic(shape_of(node)[operands(node)["dim"]]):
        return "it becomes a convolution as long as its axis, which is dynamic"
    return None


def _copy(node: Node) -> str | None:
    source = operands(node)["src"]
    casts = dtype_of(source) != dtype_of(node)
    if casts and is_quantized(node):
        return "its source has another dtype and is not quantized"
    return WHY_NO_CONVERTING_COPY if casts or not same_shape(shape_of(source), shape_of(node)) else None


def _topk(node: Node) -> str | None:
    return "Arm's lowering needs a fixed number of rows and columns" if touches_dynamic(node) else None


_REASONS = {
    edge._adaptive_avg_pool2d.default: _adaptive_pool,
    edge.adaptive_max_pool2d.default: _adaptive_pool,
    edge.cumsum.default: _cumsum,
    edge.upsample_bilinear2d.vec: _resize,
    edge.upsample_nearest2d.vec: _resize,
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
