"""What a mean or another reduction reduces."""

import math

import torch
from torch.fx import Node

from arm_passes.passes.base.nodes import first_input, operands, shape_of
from arm_passes.symbolic.ranges import Size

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
