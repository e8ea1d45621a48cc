"""A float cast to a narrow integer; a float division that is rounded; a float remainder
-> the same with explicit truncation, and with the quotient corrected by its exact remainder

TOSA's ``CAST`` rounds to nearest where torch truncates. TOSA divides by multiplying with a reciprocal, and
``41 * (1 / 41)`` is just below 1, which the rounding then turns into 0.
"""

import itertools

import torch
from torch.fx import Node

from arm_passes.passes.base.formula import Term, term_of, where
from arm_passes.passes.base.nodes import dtype_of, first_input, is_float, is_quantized, operands, operator_of
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Rewrite
from arm_passes.symbolic.canonical import is_dynamic
from arm_passes.upstream.arm import CAST, edge


def _halves(x: Term) -> tuple[Term, Term]:
    """The upper and the lower 12 bits of ``x``. A product of two such halves is exact."""
    scaled = x * 4097
    high = scaled - (scaled - x)
    return high, x - high


def _nearest_multiple(x: Term, y: Term) -> tuple[Term, Term]:
    """The integer ``n`` nearest to ``x / y``, to about 22 bits, and ``x - n * y``: exact if ``n`` < 1e6."""
    count = (x / y + 0.5).call("floor")
    left = x
    for one, other in itertools.product(_halves(count), _halves(y)):
        left = left - one * other
    return count, where(count.equals(0), x, left)


class RoundLikeTorchPass(Rewrite):
    """Gives torch's result at and next to whole numbers."""

    targets = (CAST, edge.floor_divide.default, edge.div.Tensor_mode, edge.div.Scalar_mode)
    targets += (edge.remainder.Tensor, edge.remainder.Scalar)  # type: ignore[assignment]

    def decide(self, node: Node) -> Answer:
        source, dtype = first_input(node), dtype_of(node)
        if node.target == CAST:
            is_right_in_stock = (
                is_float(node)
                or dtype == torch.bool
                or (dtype_of(source), dtype) == (torch.float32, torch.int32)
            )
            is_due = is_float(source) and not is_right_in_stock
        else:
            named = operands(node)
            is_due = (
                dtype == torch.float32
                and named.get("rounding_mode", "floor")
                and not is_dynamic(named["other"])
            )
        return REWRITE if is_due and not is_quantized(node) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        if node.target == CAST:
            return build.cast(Term(build, first_input(node)).truncated().node, dtype_of(node))
        named = operands(node)
        x, y = term_of(build, named["self"]), term_of(build, named["other"])
        count, left = _nearest_multiple(x, y)
        is_remainder = operator_of(node) == "remainder"
        if is_remainder:  # It depends on every bit of the quotient. Two rounds give 44 of them.
            _, left = _nearest_multiple(left, y)
        is_past = left * where(y < 0, -1, 1, y) < 0
        if is_remainder:
            return where(is_past, left + y, left).node
        if named.get("rounding_mode") == "trunc":
            return where(y.equals(0), x / y, (count + left / y).truncated()).node
        return where(is_past, count - 1, count).node
