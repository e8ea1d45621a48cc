"""An int32 division, remainder, shift, ``abs``, ``sign`` or ``clamp``; a quantized tensor cast to int32
-> ``INTDIV``, ``maximum`` and ``minimum``; a look-up among the 256 results

Stock divides integers in float, which is not exact and which the integer profile lacks.
"""

from typing import Any

import torch
from torch.fx import Node

from arm_passes.passes.base.constants import add_constant
from arm_passes.passes.base.formula import Term, where
from arm_passes.passes.base.kinds import DIVISIONS
from arm_passes.passes.base.nodes import dtype_of, first_input, is_tensor, operands, operator_of, shape_of
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, TAKE, Answer, Builder, Declined, Rewrite
from arm_passes.passes.base.size_tensors import size_tensor
from arm_passes.passes.base.slices import gathered
from arm_passes.upstream.arm import CAST, DEQUANTIZE, current_spec, edge, tosa


def _term(build: Builder, value: Any) -> Term:
    rank = len(shape_of(build.source))
    return Term(
        build, build.ranked(value, rank) if is_tensor(value) else size_tensor(build, value, torch.int32, rank)
    )


def _clamped(x: Term, low: Any, high: Any) -> Term:
    for target, bound in ((edge.maximum.default, low), (edge.minimum.default, high)):
        if bound is not None:
            x = Term(x.build, x.build(target, x.node, _term(x.build, bound).node))
    return x


def _divided(name: str, x: Term, y: Term, rounding: str | None) -> Term:
    quotient = Term(x.build, x.build(tosa.INTDIV.default, x.node, y.node))
    if rounding == "trunc":
        return quotient
    left = x - quotient * y
    if name == "fmod":
        return left
    is_past = left * _clamped(y, -1, 1) < 0  # Then rounding toward zero has rounded up.
    # Only the correction is chosen, since a sum that is not chosen could overflow.
    return left + where(is_past, y, 0) if name == "remainder" else quotient - where(is_past, 1, 0, like=x)


class DecomposeIntegerArithmeticPass(Rewrite):
    """Spells int32 operators in those that both profiles have, or that ``IntegersInFloatPass`` supplies."""

    targets = DIVISIONS | {"abs", "clamp", "sign"}

    def decide(self, node: Node) -> Answer:
        tensors = [each for each in (node, *node.all_input_nodes) if is_tensor(each)]
        if current_spec().is_U55_subset or any(dtype_of(each) != torch.int32 for each in tensors):
            return LEAVE
        is_in_stock = operator_of(node) in ("abs", "clamp") and current_spec().support_integer()
        return LEAVE if is_in_stock else TAKE

    def rewrite(self, node: Node, build: Builder) -> Node:
        name, named = operator_of(node), operands(node)
        x = _term(build, named["self"])
        if name in DIVISIONS:
            return _divided(name, x, _term(build, named["other"]), named.get("rounding_mode")).node
        if name == "abs":
            return _clamped(x, (x * -1).node, None).node
        return _clamped(x, named.get("min", -1), named.get("max", 1)).node


class ShiftByDividingPass(Rewrite):
    """Arm delegates a right shift in the float profile too, which has none."""

    targets = ("__rshift__", "bitwise_right_shift")

    def decide(self, node: Node) -> Answer:
        if current_spec().support_integer():
            return LEAVE
        bits = operands(node)["other"]
        if dtype_of(node) != torch.int32 or not isinstance(bits, int) or not 0 <= bits < 31:
            raise Declined("the float profile shifts only int32 to the right, by a fixed 0 to 30 bits")
        return REWRITE

    def rewrite(self, node: Node, build: Builder) -> Node:
        x, bits = operands(node).values()
        return _divided("floor_divide", _term(build, x), _term(build, 2**bits), None).node


class TruncateByTablePass(Rewrite):
    """Casts int8 values to the integers that their real values truncate to."""

    targets = (CAST,)

    def decide(self, node: Node) -> Answer:
        source, spec = first_input(node), current_spec()
        is_int8 = source.target == DEQUANTIZE and dtype_of(first_input(source)) == torch.int8
        can_gather = spec.support_integer() and not spec.is_U55_subset
        return TAKE if is_int8 and can_gather and dtype_of(node) == torch.int32 else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        x, scale, zero_point, *_ = operands(first_input(node)).values()
        table = add_constant(
            self.exported_program, "whole", lambda: ((torch.arange(-128.0, 128) - zero_point) * scale).int()
        )
        steps = Term(build, build(tosa.RESCALE.default, x, torch.int32, [1.0], 0, 0)) + 128
        flat = build.view(steps.node, [node.meta["val"].numel()])
        return build.view(gathered(build, table, 0, flat), shape_of(node))
