"""``mean(x, dims)`` of a dynamic tensor, in float
-> ``sum(x, dims) / n``, with ``n`` the number of elements in each sum

Stock counts the elements with a tensor as large as the reduced axes together, and fails above rank 4.
"""

import math
from typing import Any

import torch
from torch.fx import Node

from arm_passes.passes.rewrite import (
    Builder,
    Declined,
    Rewrite,
    dtype_of,
    first_input,
    is_quantized,
    operands,
    shape_of,
)
from arm_passes.symbolic.canonical import is_dynamic, touches_dynamic
from arm_passes.symbolic.ranges import Size
from arm_passes.upstream.arm import aten_op, edge

MEANS = (torch.ops.aten.mean.dim, torch.ops.aten.mean.default)

# Kept in meta["custom"], the one entry that survives the export after quantization.
SCALES_BY_SIZE = "arm_passes_scales_by_size"


def scales_by_size(node: Node) -> bool:
    """Whether our quantizer kept this mean, product or quotient whole."""
    return SCALES_BY_SIZE in node.meta.get("custom", {})


def reduced_axes(node: Node) -> list[int]:
    """The axes that a mean or variance reduces."""
    rank = len(shape_of(first_input(node)))
    dims = operands(node).get("dim") if rank else None  # torch accepts axis 0 or -1 of a single value.
    return sorted(dim % rank for dim in ([dims] if isinstance(dims, int) else dims or range(rank)))


def reduced_count(node: Node) -> Size:
    """How many elements go into each result."""
    shape = shape_of(first_input(node))
    return math.prod(shape[axis] for axis in reduced_axes(node))  # type: ignore[return-value]


def is_mean(node: Node) -> bool:
    """Whether ``node`` is a mean, in the ATen or the edge dialect."""
    return aten_op(node.target) in MEANS


class DecomposeDynamicMeanPass(Rewrite):
    """Turns a float mean into a sum and a division."""

    targets = (edge.mean.dim, edge.mean.default)

    @classmethod
    def check(cls, node: Node, spec: Any) -> None:
        if is_dynamic(reduced_count(node)) and is_quantized(node) and not scales_by_size(node):
            raise Declined("a quantized mean over a dynamic axis needs arm_passes' quantizer")

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        if not shape_of(first_input(node)) and not is_quantized(node):
            return build.cast(first_input(node), dtype_of(node))
        if not touches_dynamic(node) or is_quantized(node):
            return None
        total = build(edge.sum.dim_IntList, first_input(node), reduced_axes(node), True)
        return build.view(build(edge.div.Scalar, total, reduced_count(node)), shape_of(node))
