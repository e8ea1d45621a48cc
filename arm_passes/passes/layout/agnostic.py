"""The operators that can work in any layout, and how their arguments follow a change of layout."""

from typing import Any

import torch
from torch.fx import Node

from arm_passes.passes.base.nodes import operands, shape_of
from arm_passes.upstream.arm import CAST, SPECIAL_DTYPE, TosaSpecialDtype, aten_op, edge, tosa

Order = tuple[int, ...]

_ELEMENTWISE = {CAST, tosa.TABLE.default, tosa.INTDIV.default, edge.where.self, edge.alias_copy.default}
_REDUCTIONS = {edge.sum.dim_IntList, edge.amax.default, edge.amin.default, edge.any.dim, edge.prod.dim_int}
# Positions of the arguments that name axes, and of those that hold one entry, or two, per axis.
_AXES = {
    **dict.fromkeys(_REDUCTIONS, 1),
    edge.cat.default: 1,
    edge.flip.default: 1,
    edge.slice_copy.Tensor: 1,
}
_PER_AXIS = {edge.repeat.default: (1,), tosa.SLICE.default: (1, 2), tosa.PAD.default: (1,)}


def data_inputs(node: Node) -> list[Node]:
    """The inputs whose layout must match the operator's."""
    tensors = [each for each in node.all_input_nodes if isinstance(each.meta.get("val"), torch.Tensor)]
    return tensors[:1] if node.target == tosa.TABLE.default else tensors


def is_agnostic(node: Node) -> bool:
    """Whether permuting the inputs of ``node`` only permutes its result."""
    if node.op != "call_function" or not isinstance(node.meta.get("val"), torch.Tensor):
        return False
    inputs = data_inputs(node)
    if not inputs or any(len(shape_of(each)) != len(shape_of(node)) for each in inputs):
        return False
    if any(each.meta.get(SPECIAL_DTYPE) is TosaSpecialDtype.INT48 for each in (node, *inputs)):
        return False  # TOSA cannot transpose such a tensor.
    if node.target == tosa.RESCALE.default:
        return len(node.args[2]) == 1  # type: ignore[arg-type]
    if node.target in _AXES:
        return len(node.args) > 1 or node.target == edge.cat.default
    if node.target in _PER_AXIS:
        return all(isinstance(node.args[position], list | tuple) for position in _PER_AXIS[node.target])
    return node.target in _ELEMENTWISE or torch.Tag.pointwise in getattr(aten_op(node.target), "tags", ())


def permuted_arguments(node: Node, order: Order) -> tuple[list[Any], dict[str, Any]]:
    """The arguments under which ``node`` works on tensors permuted by ``order``."""
    args: list[Any] = list(node.args)
    kwargs = {name: value for name, value in node.kwargs.items() if name not in ("dim_order", "dim")}
    if node.target in _AXES:
        axes = list(operands(node).values())[1]
        if isinstance(axes, int):
            args[1:2] = [order.index(axes % len(order))]
        else:
            args[1] = [order.index(axis % len(order)) for axis in axes or ()]
    for position in _PER_AXIS.get(node.target, ()):
        width = len(args[position]) // len(order)
        args[position] = [args[position][axis * width + side] for axis in order for side in range(width)]
    return args, kwargs
