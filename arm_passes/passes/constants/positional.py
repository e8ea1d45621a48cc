"""Which operators give each element a value that its position alone decides, whatever the sizes are.

``arange(n)`` does, and so does ``cos(arange(n) * 0.1)``; ``arange(n) / n`` does not. A result that is made
of such operators only is, at any size, the leading corner of the result at the largest size.
"""

import math
import operator
from typing import Any

import torch
from torch.fx import Node

from arm_passes.passes.base.kinds import CASTS, COPIES, RESHAPES
from arm_passes.passes.base.nodes import first_input, operands, operator_of, shape_of
from arm_passes.passes.base.reductions import reduced_axes
from arm_passes.symbolic.canonical import is_dynamic, touches_dynamic
from arm_passes.upstream.arm import DEQUANTIZE, QUANTIZE, aten_op

_ALWAYS = CASTS | COPIES | {"arange", "cumsum", "expand", "full", "full_like", "masked_fill", "meshgrid"}
_ALWAYS |= {"ones", "ones_like", "outer", "permute", "stack", "t", "transpose", "tril", "triu", "where"}
_ALWAYS |= {"floor_divide", "zeros", "zeros_like"}
_SHAPES = {"end", "shape", "size", "sizes"}  # These arguments decide how many elements there are.


def _layout(node: Node) -> list[Any]:
    """Each dynamic axis, and the number of elements in the fixed axes before and after each."""
    layout: list[Any] = [1]
    for size in shape_of(node):
        if is_dynamic(size):
            layout += [size.node.expr, 1]  # type: ignore[union-attr]
        else:
            layout[-1] *= size
    return layout


def is_positional(node: Node) -> bool:
    """Whether the position alone decides each element of the result, if that holds for the operands."""
    if not touches_dynamic(node) or node.target in (operator.getitem, QUANTIZE, DEQUANTIZE):
        return True
    name, named = operator_of(node), operands(node)
    name = name if name in CASTS else name.removesuffix("_copy")
    if any(is_dynamic(value) for key, value in named.items() if key not in _SHAPES):
        return False
    if name in _ALWAYS or torch.Tag.pointwise in aten_op(node.target).tags:
        return True
    if not node.all_input_nodes or not torch.is_tensor(first_input(node).meta["val"]):
        return False
    shape = shape_of(first_input(node))
    if name in RESHAPES:
        return _layout(node) == _layout(first_input(node))
    if name in ("select", "slice"):
        return (named.get("index", named.get("start")) or 0) >= 0 or not is_dynamic(shape[named["dim"]])
    if name in ("chunk", "split", "split_with_sizes", "unbind"):
        return not is_dynamic(shape[named["dim"]])
    if name == "cat":
        return not any(is_dynamic(shape_of(each)[named["dim"]]) for each in named["tensors"][:-1])
    if name in ("bmm", "matmul", "mm"):
        return not is_dynamic(shape[-1])
    if name in ("amax", "amin", "mean", "sum"):
        return not any(is_dynamic(shape[axis]) for axis in reduced_axes(node))
    if name == "repeat":
        pairs = zip(shape[::-1], named["repeats"][::-1], strict=False)
        return math.prod(count for size, count in pairs if is_dynamic(size)) == 1
    return name in ("embedding", "index", "index_select") and not is_dynamic(shape)
