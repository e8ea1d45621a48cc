"""Lets one formula serve float and int8: a quantized operator is computed in int32, and rescaled once.

For graphs whose q and dq are not yet folded.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

from arm_passes.passes.base.builder import Builder
from arm_passes.passes.base.nodes import dtype_of, first_input, is_float, operands, result_of, shape_of
from arm_passes.upstream.arm import DEQUANTIZE, QUANTIZE, current_spec, edge, tosa


def is_between_q_and_dq(node: Node) -> bool:
    """Whether an operator takes a dequantized tensor, and its result is quantized at once."""
    result, is_dequantized = result_of(node), first_input(node).target == DEQUANTIZE
    return is_dequantized and result is not None and all(user.target == QUANTIZE for user in result.users)


def is_computable(node: Node) -> bool:
    """Whether ``replace_values`` can lower ``node`` for the TOSA target."""
    spec = current_spec()
    if spec.is_U55_subset or not result_of(node) or not is_float(first_input(node)):
        return False
    if is_between_q_and_dq(node):
        return spec.support_integer()
    return spec.support_float() and dtype_of(first_input(node)) in (torch.float32, torch.float16)


def magnitude(node: Node) -> int:
    """How large the integers that ``in_int32`` gives can be."""
    limits = torch.iinfo(dtype_of(first_input(first_input(node))))
    return limits.max - limits.min


def in_int32(node: Node, build: Builder) -> tuple[Node, float]:
    """The quantized input of ``node`` in int32, less its zero point; and its scale."""
    x, scale, zero_point, *_ = operands(first_input(node)).values()
    # RESCALE could take the zero point, but refuses to while x is traced as int32, as after a linear.
    integers = build(tosa.RESCALE.default, x, torch.int32, [1.0], 0, 0)
    if zero_point:
        integers = build(edge.sub.Tensor, integers, build.constant(zero_point, torch.int32, len(shape_of(x))))
    return integers, scale


def saturation(result: Node) -> float:
    """A real number from which each q of ``result`` saturates, whatever the sign and the zero point."""
    return max(2 ** torch.iinfo(dtype_of(user)).bits * operands(user)["scale"] for user in result.users)


def limited(build: Builder, integers: Node, low: Node, high: Node) -> Node:
    """An int32 tensor, kept between two others. TOSA's ``CLAMP`` takes no int32."""
    return build(edge.minimum.default, build(edge.maximum.default, integers, low), high)


def requantize(result: Node, build: Builder, integers: Node, unit: float) -> None:
    """Replaces each q of ``result``, whose real value is ``integers * unit``."""
    for user in list(result.users):
        _, scale, zero_point, *_ = operands(user).values()
        narrow = build(tosa.RESCALE.default, integers, dtype_of(user), [unit / scale], 0, zero_point)
        user.replace_all_uses_with(build.view(narrow, shape_of(result)))
        user.graph.erase_node(user)


def replace_values(node: Node, build: Builder, compute: Callable[[Node], tuple[Node, float]]) -> Node:
    """Replaces the result of ``node`` by ``compute(x)``, with its input ``x`` in float32 or int32.

    ``compute`` returns a tensor and a factor. For int32, the final rescale multiplies by that factor.
    """
    result: Any = result_of(node)
    if is_between_q_and_dq(node):
        integers, scale = in_int32(node, build)
        integers, factor = compute(integers)
        requantize(result, build, integers, scale * factor)
    else:
        values, _ = compute(build.cast(first_input(node), torch.float32))
        result.replace_all_uses_with(build.cast(values, dtype_of(result)))
    return node
