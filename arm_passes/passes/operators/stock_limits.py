"""Declines what stock's passes cannot lower: some uses of ``copy``, ``topk``, ``unfold`` and ``index_put``,
and a layer whose weight has a zero point for each channel.
"""

from torch.fx import Node

from arm_passes.passes.base.constants import LONGEST_TABLE, constant_data
from arm_passes.passes.base.kinds import FILLS, MOVES
from arm_passes.passes.base.nodes import (
    dtype_of,
    first_input,
    is_quantized,
    operands,
    operator_of,
    same_shape,
    shape_of,
    writes_several_places,
)
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Declined, Rewrite
from arm_passes.symbolic.canonical import touches_dynamic
from arm_passes.symbolic.ranges import bounds
from arm_passes.upstream.arm import DEQUANTIZE, QUANTIZE, edge
from arm_passes.upstream.older_releases import WHY_NO_CONVERTING_COPY
from arm_passes.upstream.torch_private import real_tensors


def _copy(node: Node) -> str | None:
    source = operands(node)["src"]
    casts = dtype_of(source) != dtype_of(node)
    if casts and is_quantized(node):
        return "its source has another dtype and is not quantized"
    return WHY_NO_CONVERTING_COPY if casts or not same_shape(shape_of(source), shape_of(node)) else None


def _topk(node: Node) -> str | None:
    return "Arm's lowering needs a fixed number of rows and columns" if touches_dynamic(node) else None


def _unfold(node: Node) -> str | None:
    """Stock gathers the windows by an ``arange``."""
    x, axis, *_ = operands(node).values()
    is_long = touches_dynamic(node) and bounds(shape_of(node)[axis % len(shape_of(x))])[1] > LONGEST_TABLE
    return (
        f"its indices are a table, which needs a declared maximum of at most {LONGEST_TABLE}"
        if is_long
        else None
    )


def _index_put(node: Node) -> str | None:
    """torch allows an index to repeat, and fills, sums and unpooling rely on that."""
    _, indices, values, accumulates = operands(node).values()
    while operator_of(values) in MOVES or values.target in (QUANTIZE, DEQUANTIZE):
        values = first_input(values)
    is_unpooling = "max_unpool" in str(node.meta.get("torch_fn"))
    may_repeat = operator_of(values) in FILLS or not shape_of(values) or is_unpooling
    if (may_repeat or accumulates) and writes_several_places(node):
        return "an index may come twice, which TOSA's SCATTER forbids"
    given = [each for each in indices if each is not None]
    if len(given) > 1 and indices[0] is None:
        return "Arm's lowering misplaces the values if whole axes come before several indices"
    return None


_REASONS = {
    edge.index_put.default: _index_put,
    edge.copy.default: _copy,
    edge.topk.default: _topk,
    edge.unfold_copy.default: _unfold,
}


class DeclineForStockPass(Rewrite):
    """Declines on behalf of stock's passes, and rewrites nothing."""

    targets = (*_REASONS, edge.convolution.default, edge.linear.default)

    def decide(self, node: Node) -> Answer:
        if node.target not in _REASONS:
            return REWRITE if operator_of(operands(node)["weight"]) == "dequantize_per_channel" else LEAVE
        if reason := _REASONS[node.target](node):
            raise Declined(reason)
        return LEAVE

    def rewrite(self, node: Node, build: Builder) -> None:
        """Reads a layer's zero points, whose values the partitioner is not given.

        TOSA has one for a whole weight, and stock gives it the first channel's.
        """
        if zero_points := operands(operands(node)["weight"])["zero_points"]:
            data = constant_data(self.exported_program, zero_points)
            with real_tensors():
                if data is None or data.any():
                    raise Declined("its weight has a zero point per channel; quantize it symmetrically")
