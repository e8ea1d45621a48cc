"""``i < f``, with ``i`` an integer tensor and ``f`` a real number such as ``n / 2``
-> ``i < ceil(f)``, in integers; and before quantization ``i * f`` -> ``float(i) * f``

Stock gives the number the tensor's dtype, which truncates it, or quantizes the number and not the tensor.
"""

from typing import Any

import torch
from torch.fx import Node

from arm_passes.passes.base.kinds import ARITHMETIC, COMPARISONS
from arm_passes.passes.base.nodes import (
    aten,
    dtype_of,
    first_input,
    in_both_dialects,
    is_float,
    is_tensor,
    operands,
    operator_of,
)
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Respelling
from arm_passes.symbolic.declared import LARGEST_SIZE
from arm_passes.symbolic.fractions import as_fraction
from arm_passes.symbolic.ranges import bounds

_ROUNDS_UP = {"lt": True, "ge": True, "le": False, "gt": False}


def _is_integer_tensor(value: Any) -> bool:
    return is_tensor(value) and not is_float(value) and not dtype_of(value).is_complex


class CompareIntegersPass(Respelling):
    """Compares an integer tensor with a real number without rounding either."""

    targets = in_both_dialects(*(f"{name}.Scalar" for name in sorted(COMPARISONS)))

    def decide(self, node: Node) -> Answer:
        x, number = operands(node).values()
        return REWRITE if _is_integer_tensor(x) and isinstance(number, float | torch.SymFloat) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        x, number = operands(node).values()
        name, fraction = operator_of(node), as_fraction(number)
        if fraction is None or dtype_of(x) not in (torch.int32, torch.int64):
            return build.again(node, self=build.cast(x, torch.float32))
        top, bottom = fraction
        floor, ceiling = top // bottom, (top + bottom - 1) // bottom
        if max(map(abs, bounds(ceiling))) >= LARGEST_SIZE:
            return build.again(node, self=build.cast(x, torch.float32))
        if name in _ROUNDS_UP:
            return build.again(node, other=ceiling if _ROUNDS_UP[name] else floor)
        ops = build.ops
        equal = build(
            ops.logical_and.default, build(ops.ge.Scalar, x, ceiling), build(ops.le.Scalar, x, floor)
        )
        return equal if name == "eq" else build(ops.logical_not.default, equal)


def _pair(node: Node) -> dict[str, Any]:
    return {name: value for name, value in operands(node).items() if name in ("self", "other")}


class PromoteOperandsPass(Respelling):
    """Casts the integer or boolean operand of an operator that computes in float."""

    targets = in_both_dialects(
        *(f"{name}.{form}" for name in ARITHMETIC for form in ("Tensor", "Scalar")),
        *(f"{name}.Tensor" for name in COMPARISONS),
        *("maximum.default", "minimum.default", "where.self"),
    )
    targets += (aten.to.dtype,)

    def decide(self, node: Node) -> Answer:
        values = [node, *_pair(node).values()]
        if node.target is aten.to.dtype:
            return REWRITE if dtype_of(first_input(node)) == torch.bool and is_float(node) else LEAVE
        return REWRITE if any(map(is_float, values)) and any(map(_is_integer_tensor, values[1:])) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        dtype = dtype_of(next(filter(is_float, (node, *_pair(node).values()))))
        cast = {name: _as_float(build, x, dtype) for name, x in _pair(node).items() if _is_integer_tensor(x)}
        return cast["self"] if node.target is aten.to.dtype else build.again(node, **cast)


class CastBeforeSumPass(Respelling):
    """Casts integers or booleans that are summed as floats."""

    targets = (*in_both_dialects("sum.dim_IntList"), aten.sum.default)

    def decide(self, node: Node) -> Answer:
        return REWRITE if is_float(node) and _is_integer_tensor(first_input(node)) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        return build.again(node, self=_as_float(build, first_input(node), dtype_of(node)))


def _as_float(build: Builder, x: Node, dtype: torch.dtype) -> Node:
    if build.ops is aten and dtype_of(x) == torch.bool:  # Arm quantizes a cast from integers only.
        return build(aten.where.self, x, build.constant(1, dtype, 0), build.constant(0, dtype, 0))
    return build.cast(x, dtype)
