"""An operator that uses a size as a number, such as ``x / n`` or ``full(shape, n)``
-> the same operator on a tensor that holds the number

TOSA has no operator from a shape to a tensor. So ``n`` is counted: ``sum(repeat([1], n))``. A quantized
real number, such as ``n ** -0.5``, is sliced from a table of its values, and so is one that will be rounded:
TOSA's division is not exact.
"""

import operator
from typing import Any

import torch
from torch.fx import Node

from arm_passes.passes.constants import add_constant
from arm_passes.passes.rewrite import (
    Builder,
    Declined,
    Rewrite,
    dtype_of,
    is_float,
    is_tensor,
    operands,
    operator_of,
    shape_of,
)
from arm_passes.passes.value_ranges import COMPARISONS
from arm_passes.symbolic import materialize_symints
from arm_passes.symbolic.canonical import is_dynamic
from arm_passes.symbolic.fractions import as_fraction
from arm_passes.symbolic.ranges import Size, bounds, tabulate
from arm_passes.upstream.arm import CAST, QUANTIZE, current_spec, edge, tosa

TENSOR_FORMS = {
    getattr(edge, name).Scalar: getattr(edge, name).Tensor
    for name in ("add", "sub", "mul", "div", *COMPARISONS)
}
FILLS = {
    torch.ops.aten.scalar_tensor.default: "s",
    edge.scalar_tensor.default: "s",
    edge.full.default: "fill_value",
    edge.full_like.default: "fill_value",
}
ARITHMETIC = {
    operator.add: edge.add.Tensor,
    operator.sub: edge.sub.Tensor,
    operator.mul: edge.mul.Tensor,
    operator.truediv: edge.div.Tensor,
}
_EXACT_IN_FLOAT = (
    2**24
)  # Past this, adding 1 no longer changes a float32, so a size is counted in two digits.
_DIGIT = 2**12


def _count(build: Builder, size: torch.SymInt, dtype: torch.dtype) -> Node:
    counted = dtype if current_spec().support_integer() else torch.float32  # The profile's REDUCE_SUM.
    if counted != torch.float32 or bounds(size)[1] < _EXACT_IN_FLOAT:
        return build.cast(_sum_of_ones(build, size, counted), dtype)
    high, low = (
        build.cast(_sum_of_ones(build, each, counted), dtype) for each in (size // _DIGIT, size % _DIGIT)
    )
    return build(edge.add.Tensor, build(edge.mul.Tensor, high, build.constant(_DIGIT, dtype)), low)


def _sum_of_ones(build: Builder, size: Size, dtype: torch.dtype) -> Node:
    shift = 1 - min(bounds(size)[0], 1)  # A tensor cannot be empty.
    ones = build(edge.repeat.default, build.constant(1, dtype), [size + shift])
    total = build(edge.sum.dim_IntList, ones, [0], True, dtype=dtype)
    return build(edge.sub.Tensor, total, build.constant(shift, dtype)) if shift else total


def _evaluate(build: Builder, size: Any, dtype: torch.dtype) -> Node:
    """Follows the size's own arithmetic, so that ``h * w`` counts ``h + w`` elements."""
    if not isinstance(size, Node):
        return build.constant(size, dtype)
    if size.target in ARITHMETIC:
        return build(ARITHMETIC[size.target], *(_evaluate(build, arg, dtype) for arg in size.args))
    if isinstance(size.meta["val"], torch.SymInt):
        return _count(build, size.meta["val"], dtype)
    if size.target is torch.sym_float:
        return _evaluate(build, size.args[0], dtype)
    if size.target in (operator.pow, torch.sym_sqrt):  # type: ignore[attr-defined]
        base, exponent = (_evaluate(build, arg, dtype) for arg in (*size.args, 0.5)[:2])
        return build(edge.pow.Tensor_Tensor, base, exponent)
    raise Declined(f"TOSA cannot compute the number {size.meta['val']}")


def size_tensor(build: Builder, size: Any, dtype: torch.dtype, rank: int = 1) -> Node:
    """A tensor of one element that holds ``size``."""
    dtype = torch.int32 if dtype == torch.int64 else dtype
    exact = not dtype.is_floating_point and not isinstance(size, torch.SymFloat)
    if exact and isinstance(size, int):
        return build.constant(size, dtype, rank)
    with build.source.graph.inserting_before(build.source):
        (node,) = materialize_symints(build.source.graph, [size])
    value = _evaluate(build, node, torch.int32 if exact else torch.float32)
    return build.view(value if dtype_of(value) == dtype else build(CAST, value, dtype=dtype), [1] * rank)


def _must_be_exact(size: Any, node: Node, at_output: bool = True, depth: int = 4) -> bool:
    """Whether a real number soon becomes an integer or a boolean, so that its last bit matters."""
    if not isinstance(size, torch.SymFloat) or node.target == QUANTIZE or depth < 0:
        return False
    if node.op == "output":
        return at_output
    if not is_float(node) or operator_of(node) in ("ceil", "floor", "round"):
        return is_tensor(node)
    return any(_must_be_exact(size, user, at_output, depth - 1) for user in node.users)


class LowerSizeValuesPass(Rewrite):
    """Gives each size that is used as a number a tensor. Runs before q and dq are folded."""

    targets = (*TENSOR_FORMS, *FILLS)

    @classmethod
    def check(cls, node: Node, spec: Any) -> None:
        size = operands(node)[FILLS.get(node.target, "other")]
        is_compared = dtype_of(node) == torch.bool and isinstance(size, torch.SymFloat) and as_fraction(size)
        if (
            is_dynamic(size)
            and not is_compared
            and _must_be_exact(size, node, at_output=False)
            and tabulate(size) is None
        ):
            raise Declined(
                "it rounds a real function of the sizes, which needs a table; declare smaller maxima"
            )

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        named, shape = operands(node), shape_of(node)
        size = named[FILLS.get(node.target, "other")]
        if not is_dynamic(size):
            return None
        if node.target in TENSOR_FORMS:
            x = named["self"]
            dtype = dtype_of(x) if dtype_of(node) == torch.bool else dtype_of(node)
            other = self._tensor(build, size, dtype, len(shape))
            return build(TENSOR_FORMS[node.target], x, other, *node.args[2:], **node.kwargs)
        for user in list(node.users):
            if user.target == QUANTIZE:
                user.replace_all_uses_with(self._filled(build, self._quantized(build, size, user), shape))
            elif user.target == CAST and dtype_of(user).is_floating_point and isinstance(size, torch.SymInt):
                user.replace_all_uses_with(
                    self._filled(build, size_tensor(build, size, dtype_of(user)), shape)
                )
            else:
                continue
            node.graph.erase_node(user)
        return self._filled(build, self._tensor(build, size, dtype_of(node)), shape) if node.users else node

    def _looked_up(self, build: Builder, index: Any, values: list[Any], dtype: torch.dtype) -> Node:
        table = add_constant(self.exported_program, "by_size", lambda: torch.tensor(values).to(dtype))
        return build.slice(table, 0, index, index + 1)

    def _tensor(self, build: Builder, size: Any, dtype: torch.dtype, rank: int = 1) -> Node:
        if not _must_be_exact(size, build.source) or (table := tabulate(size)) is None:
            return size_tensor(build, size, dtype, rank)
        return build.view(self._looked_up(build, *table, dtype), [1] * rank)

    def _quantized(self, build: Builder, size: Any, quantize: Node) -> Node:
        _, scale, zero_point, low, high, dtype = operands(quantize).values()
        if isinstance(size, torch.SymInt):
            return build(
                tosa.RESCALE.default, size_tensor(build, size, torch.int32), dtype, [1 / scale], 0, zero_point
            )
        if (table := tabulate(size)) is None:
            raise Declined(f"the INT profile cannot compute the real number {size}")
        index, values = table
        steps = [min(max(round(value / scale) + zero_point, low), high) for value in values]
        return self._looked_up(build, index, steps, dtype)

    @staticmethod
    def _filled(build: Builder, value: Node, shape: list[Any]) -> Node:
        value = build.view(value, [1] * len(shape))
        is_single = all(isinstance(size, int) and size == 1 for size in shape)
        return value if is_single else build(edge.repeat.default, value, shape)
