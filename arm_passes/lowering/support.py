"""Why an operator that Arm's support checks accept at a fixed size must stay on the CPU.

These are the cases known beforehand. Any other is found by lowering on trial.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils import _pytree as pytree

from arm_passes.passes.arange import table_layout
from arm_passes.passes.mean import reduced_count
from arm_passes.passes.quantized_scaling import is_quantized_scaling, why_it_overflows
from arm_passes.passes.rewrite import dtype_of, first_input, operands, same_shape, shape_of
from arm_passes.passes.size_values import FILLS, TENSOR_FORMS
from arm_passes.passes.windows import windows_of
from arm_passes.symbolic.canonical import is_dynamic
from arm_passes.symbolic.ranges import always_equal, bounds
from arm_passes.symbolic.sources import SYMBOLIC
from arm_passes.upstream.arm import DEQUANTIZE_OPS, aten_op, edge
from arm_passes.upstream.older_releases import WHY_NO_CONVERTING_COPY

_LONGEST_TABLE = 2**20
_SIZE_PARAMETERS = {"end", "index", "output_size", "pad", "repeats", "size", "start"}
_SIZE_PARAMETERS |= {"split_size", "split_sizes", "N", "C", "HxW"}  # The last three are group norm's.


def _is_quantized(node: Node) -> bool:
    return first_input(node).target in DEQUANTIZE_OPS


def _arange(node: Node) -> str | None:
    layout = table_layout(node)
    if layout is None:
        return "its step varies, or its start does and its step is not 1"
    if layout[2] > _LONGEST_TABLE:
        return f"it is stored as a table, which needs a declared maximum of at most {_LONGEST_TABLE}"
    return None


def _convolution(node: Node) -> str | None:
    return "its weight has a dynamic shape" if is_dynamic(shape_of(operands(node)["weight"])) else None


def _max_pool(node: Node) -> str | None:
    dilated = any(window.dilation > 1 for window in windows_of(node).values())
    if dilated and is_dynamic(shape_of(first_input(node))[-2:]):
        return "TOSA has no dilated pool, and Arm's replacement needs a fixed height and width"
    return None


def _avg_pool(node: Node) -> str | None:
    if operands(node)["divisor_override"] and _is_quantized(node) and is_dynamic(shape_of(node)[-2:]):
        return "a quantized pool with divisor_override needs a fixed height and width"
    return None


def _adaptive_pool(node: Node) -> str | None:
    if is_dynamic(shape_of(first_input(node))[-2:]):
        return "its windows depend on a dynamic height or width; only an average to 1 x 1 is lowered"
    return None


def _resize(node: Node) -> str | None:
    for before, after in zip(shape_of(first_input(node))[-2:], shape_of(node)[-2:], strict=True):
        if not is_dynamic([before, after]):
            continue
        if operands(node).get("align_corners"):
            return (
                "with align_corners its scale varies with the size, and Arm's lowering needs a constant one"
            )
        if not always_equal(after * bounds(before)[0], before * bounds(after)[0]):
            return "its ratio of output size to input size varies, and Arm's lowering needs a fixed one"
    return None


def _cumsum(node: Node) -> str | None:
    if is_dynamic(shape_of(node)[operands(node)["dim"]]):
        return "it becomes a convolution as long as its axis, which is dynamic"
    return None


def _mean(node: Node) -> str | None:
    if is_dynamic(reduced_count(node)) and _is_quantized(node):
        return "a quantized mean over a dynamic axis needs arm_passes' quantizer"
    return None


_RULES: dict[Any, Callable[[Node], str | None]] = {
    edge._adaptive_avg_pool2d.default: _adaptive_pool,
    edge.adaptive_max_pool2d.default: _adaptive_pool,
    edge.arange.start_step: _arange,
    edge.avg_pool2d.default: _avg_pool,
    edge.convolution.default: _convolution,
    edge.cumsum.default: _cumsum,
    edge.linear.default: _convolution,
    edge.max_pool2d.default: _max_pool,
    edge.max_pool2d_with_indices.default: _max_pool,
    edge.mean.default: _mean,
    edge.mean.dim: _mean,
    edge.topk.default: lambda _: "Arm's lowering needs a fixed number of rows and columns",
    edge.upsample_bilinear2d.vec: _resize,
    edge.upsample_nearest2d.vec: _resize,
}


def _size_as_attribute(node: Node) -> str | None:
    if not hasattr(aten_op(node.target), "_schema") or node.target == edge.arange.start_step:
        return None
    handled = FILLS.get(node.target, "other" if node.target in TENSOR_FORMS else None)
    for name, value in operands(node).items():
        if name != handled and is_dynamic(value) and name not in _SIZE_PARAMETERS:
            return f"its `{name}` depends on a size, and TOSA needs a constant there"
    return None


def why_not_at_any_size(node: Node) -> str | None:
    """The reason to keep a node on the CPU that Arm's backend would lower wrongly at a fixed size too."""
    if node.target != edge.copy.default:
        return None
    source = operands(node)["src"]
    casts = dtype_of(source) != dtype_of(node)
    if casts and _is_quantized(node):
        return "its source has another dtype and is not quantized"
    return WHY_NO_CONVERTING_COPY if casts or not same_shape(shape_of(source), shape_of(node)) else None


def why_not_dynamic(node: Node) -> str | None:
    """The reason to keep a node with dynamic operands or results on the CPU, if one is known."""
    values = pytree.tree_leaves([each.meta.get("val") for each in (node, *node.all_input_nodes)])
    if any(free_unbacked_symbols(value) for value in values if isinstance(value, (torch.Tensor, *SYMBOLIC))):
        return "a size depends on the data, and TOSA resolves sizes from the input shapes alone"
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    if any(is_dynamic(size) and bounds(size)[0] < 1 for tensor in tensors for size in tensor.shape):
        return "a tensor is empty at some size in the declared range, and TOSA has no empty tensors"
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        return "sizes cannot enter TOSA's control flow; the operators inside it are delegated on their own"
    if is_quantized_scaling(node):
        return why_it_overflows(node)
    return _size_as_attribute(node) or _RULES.get(node.target, lambda _: None)(node)
