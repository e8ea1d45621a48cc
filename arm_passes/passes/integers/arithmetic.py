"""An int32 division, remainder, ``abs``, ``sign`` or ``clamp``; a quantized tensor that is cast to int32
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
from arm_passes.passes.base.rewrite import LEAVE, TAKE, Answer, Builder, Rewrite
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
    return where(is_past, left + y, left) if name == "remainder" else where(is_past, quotient - 1, quotient)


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
