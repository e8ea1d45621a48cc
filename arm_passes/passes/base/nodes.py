"""Reading a node: its operator, its operands, and their traced shapes and dtypes."""

import math
import operator
from operator import attrgetter
from typing import Any

import torch
from torch.fx import Node, map_arg

from arm_passes.symbolic.canonical import is_size_node
from arm_passes.symbolic.ranges import Size, always_equal, bounds
from arm_passes.symbolic.sources import SYMBOLIC
from arm_passes.upstream.arm import DEQUANTIZE_OPS, aten_op, edge
from arm_passes.upstream.torch_private import schema_of

aten = torch.ops.aten


def operator_of(node: Node) -> str:
    """The name of a node's operator without dialect or overload, such as ``add``; empty if it has none."""
    schema = schema_of(aten_op(node.target))
    return schema.name.partition("::")[2] if schema else ""


def in_both_dialects(*names: str) -> tuple[Any, ...]:
    """The ATen and the edge operator for each name, such as ``add.Tensor``."""
    return tuple(attrgetter(name)(dialect) for name in names for dialect in (aten, edge))


def is_tensor(value: Any) -> bool:
    """Whether an operand is a node that gives one tensor."""
    return isinstance(value, Node) and isinstance(value.meta.get("val"), torch.Tensor)


def is_float(value: Any) -> bool:
    """Whether an operand is a node that gives a floating-point tensor."""
    return is_tensor(value) and dtype_of(value).is_floating_point


def is_quantized(node: Node) -> bool:
    """Whether an operator reads a dequantized tensor. For graphs whose q and dq are not yet folded."""
    return any(each.target in DEQUANTIZE_OPS for each in node.all_input_nodes)


def shape_of(node: Node) -> list[Size]:
    """The traced shape of a tensor node."""
    return list(node.meta["val"].shape)


def dtype_of(node: Node) -> torch.dtype:
    """The traced dtype of a tensor node."""
    return node.meta["val"].dtype


def operands(node: Node) -> dict[str, Any]:
    """The arguments of an operator by name, defaults included, with each size node's value in its place."""
    schema = schema_of(aten_op(node.target)).arguments
    named = {each.name: each.default_value for each in schema}
    named |= dict(zip((each.name for each in schema), node.args, strict=False)) | dict(node.kwargs)

    def resolve(argument: Node) -> Any:
        value = argument.meta.get("val")
        return value if is_size_node(argument) or isinstance(value, SYMBOLIC) else argument

    return dict(map_arg(named, resolve))


def first_input(node: Node) -> Node:
    """The tensor that an operator works on."""
    return node.all_input_nodes[0]


def input_qparams(node: Node) -> Any:
    """The folded quantization parameters of the first input, or None in float."""
    return node.meta.get("input_qparams", {}).get(0)


def weight_zero(conv: Node) -> int:
    """The integer that stands for a weight of 0. Arm's quantizer gives 0, and a hand-made model may not."""
    qparams = conv.meta.get("input_qparams", {}).get(1)
    return qparams.zp if qparams and not qparams.per_channel else 0


def same_shape(left: list[Size], right: list[Size]) -> bool:
    """Whether two shapes agree over the declared ranges."""
    return len(left) == len(right) and all(map(always_equal, left, right))


def result_of(node: Node) -> Node | None:
    """The node that gives an operator's values, unless its indices are used too."""
    if is_tensor(node):
        return node
    used = [user for user in node.users if user.users]
    return used[0] if [(each.target, each.args[1]) for each in used] == [(operator.getitem, 0)] else None


def writes_several_places(index_put: Node) -> bool:
    """Whether an ``index_put`` has an index with several elements, which may therefore repeat."""
    indices = [each for each in operands(index_put)["indices"] if each and dtype_of(each) != torch.bool]
    return any(bounds(math.prod(shape_of(each)))[1] > 1 for each in indices)
