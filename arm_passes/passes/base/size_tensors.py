"""A size as a tensor. TOSA has no operator for that, so ``n`` is counted: ``sum(repeat([1], n))``."""

import operator
from typing import Any

import torch
from torch.fx import Node

from arm_passes.passes.base.builder import Builder
from arm_passes.passes.base.kinds import ARITHMETIC, COMPARISONS
from arm_passes.passes.base.nodes import dtype_of, shape_of
from arm_passes.passes.base.rewrite import Declined
from arm_passes.symbolic import materialize_symints
from arm_passes.symbolic.ranges import Size, bounds
from arm_passes.upstream.arm import CAST, current_spec, edge, tosa

TENSOR_FORMS = {getattr(edge, name).Scalar: getattr(edge, name).Tensor for name in ARITHMETIC | COMPARISONS}
# For each operator on sizes, the one on tensors. A square root has the exponent 0.5 as its second operand.
TENSOR_ARITHMETIC = {
    operator.add: edge.add.Tensor,
    operator.sub: edge.sub.Tensor,
    operator.mul: edge.mul.Tensor,
    operator.truediv: edge.div.Tensor,
    **dict.fromkeys((operator.pow, torch.sym_sqrt), edge.pow.Tensor_Tensor),  # type: ignore[attr-defined]
}
# Past this, adding 1 no longer changes a float32, so a size is counted as two digits in base _DIGIT.
_EXACT_IN_FLOAT = 2**24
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
    is_integer = isinstance(size.meta["val"], torch.SymInt)
    if size.target in TENSOR_ARITHMETIC and not (is_integer and size.target is operator.pow):
        pair = (_evaluate(build, each, dtype) for each in (*size.args, 0.5)[:2])
        return build(TENSOR_ARITHMETIC[size.target], *pair)
    if is_integer:
        return _count(build, size.meta["val"], dtype)
    if size.target is torch.sym_float:
        return _evaluate(build, size.args[0], dtype)
    raise Declined(f"TOSA cannot compute the number {size.meta['val']}")


def size_tensor(build: Builder, size: Any, dtype: torch.dtype, rank: int = 1) -> Node:
    """A tensor of one element that holds ``size``."""
    dtype = torch.int32 if dtype == torch.int64 else dtype
    exact = not dtype.is_floating_point and not isinstance(size, torch.SymFloat)
    if exact and isinstance(size, int):
        return build.constant(size, dtype, rank)
    if exact and dtype in (torch.int8, torch.int16) and not current_spec().support_integer():
        raise Declined(f"the float profile cannot give a size as {dtype}; use int32")
    with build.source.graph.inserting_before(build.source):
        (node,) = materialize_symints(build.source.graph, [size])
    value = _evaluate(build, node, torch.int32 if exact else torch.float32)
    return build.view(value if dtype_of(value) == dtype else build(CAST, value, dtype=dtype), [1] * rank)


def quotient(build: Builder, x: Node, divisor: Size) -> Node:
    """An int32 tensor divided by a size, rounded toward zero."""
    return build(tosa.INTDIV.default, x, size_tensor(build, divisor, torch.int32, len(shape_of(x))))
