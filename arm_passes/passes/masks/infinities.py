"""Which tensors may hold an infinity or a type's limit. Whatever gives or reads one stays in float."""

import operator
from collections.abc import Callable, Container
from typing import Any

import torch
from torch.fx import GraphModule, Node

from arm_passes.passes.base.kinds import CONVOLUTIONS, MOVES
from arm_passes.passes.base.known_values import is_write, state_of
from arm_passes.passes.base.nodes import first_input, is_float, operands, operator_of
from arm_passes.symbolic.raw import all_nodes
from arm_passes.upstream.torch_private import real_tensors

# These rearrange the elements of their first operand.
MOVING = MOVES | {"detach_", "dropout", "index", "index_select", "movedim", "repeat_interleave", "tile"}
# These mix many elements with weights of both signs, or normalize them.
LAYERS = CONVOLUTIONS | {"addmm", "batch_norm", "bmm", "group_norm", "layer_norm", "linear", "matmul", "mm"}

_HUGE = 1e9
_HALF_LIMIT = torch.finfo(torch.float16).max
_FILLS = ("fill_value", "s", "value", "self", "other")
# Each gives a small result, or NaN, for an infinity of either sign.
_BOUNDED = {"_safe_softmax", "scaled_dot_product_attention", "sigmoid", "softmax", "tanh"}
# Each of these removes a low mask value (as amax removes -inf), unless a whole row is masked.
_RAISING = {"amax", "exp", "logsumexp", "max", "maximum", "relu"}
_RAISING |= {f"{kind}max_pool{rank}d" for kind in ("", "adaptive_") for rank in (1, 2, 3)}
_LOWERING = {"amin", "min", "minimum"}


def is_mask_value(value: Any) -> bool:
    """Whether a number is one that models mask with: an infinity, a type's limit, or 1e9 and beyond."""
    return isinstance(value, int | float) and (abs(value) >= _HUGE or abs(value) == _HALF_LIMIT)


def mask_values(data: torch.Tensor) -> list[float]:
    """The mask values in a constant; none if there are so many that they are its ordinary data."""
    values = data[(data.abs() >= _HUGE) | (data.abs() == _HALF_LIMIT)].unique().tolist()
    return values if len(values) <= 2 else []


def _signs(node: Node) -> set[int]:
    """The signs of the mask values that ``node`` brings in."""
    if node.op == "get_attr":
        with real_tensors():
            values = mask_values(operator.attrgetter(str(node.target))(node.graph.owning_module).detach())
    else:
        values = [value for key, value in operands(node).items() if key in _FILLS and is_mask_value(value)]
    return {1 if each > 0 else -1 for each in values}


def _is_source(node: Node) -> bool:
    if node.op == "get_attr" and is_float(node):
        data = operator.attrgetter(str(node.target))(node.graph.owning_module).detach()
        return bool(mask_values(data)) or not data.isfinite().all()
    if not operator_of(node) or not any(map(is_float, (node, *node.all_input_nodes))):
        return False
    named = operands(node)
    numbers = [each for each in map(named.get, _FILLS) if isinstance(each, int | float)]
    if operator_of(node) == "div" or (
        operator_of(node) == "mul" and all(abs(each) < 1e30 for each in numbers)
    ):
        return False  # Scaling by a large number is not masking.
    return any(is_mask_value(each) or each != each for each in numbers)


def _passes_on(node: Node, is_reduced: bool) -> bool:
    """Whether the result of ``node`` may hold an infinity that it reads."""
    name = operator_of(node)
    if name in _BOUNDED or (is_reduced and name in LAYERS) or name in ("ones_like", "zeros_like"):
        return False
    if name == "nan_to_num" and None not in (operands(node)["posinf"], operands(node)["neginf"]):
        return False
    if name in ("clamp", "hardtanh") and all(
        isinstance(x, int | float) for x in list(operands(node).values())[1:]
    ):
        return any(map(is_mask_value, node.args[1:]))
    return is_float(node) or isinstance(node.meta.get("val"), list | tuple)


def _removed_signs(node: Node) -> set[int]:
    if (name := operator_of(node)) in ("clamp", "hardtanh"):
        limits = zip((-1, 1), list(operands(node).values())[1:], strict=True)
        return {sign for sign, limit in limits if limit is not None}
    return {-1} if name in _RAISING else {1} if name in _LOWERING else set()


def _may_change_sign(node: Node, holders: Container[Node]) -> bool:
    if (name := operator_of(node)) in ("div", "mul"):
        return not (isinstance(factor := node.args[1], int | float) and factor > 0)
    return name in ("abs", "neg", "pow", "rsub") or (name == "sub" and node.args[1] in holders)


def _reached(graph_module: GraphModule, is_source: Callable[[Node], bool]) -> set[Node]:
    is_reduced, signs = dict[Node, bool](), dict[Node, set[int]]()
    for node in all_nodes(graph_module):
        inputs = [is_reduced[each] for each in node.all_input_nodes if each in is_reduced]
        signs[node] = set().union(*(signs[each] for each in node.all_input_nodes if each in is_reduced))
        if is_source(node) and _passes_on(node, False):
            is_reduced[node], signs[node] = False, signs[node] | _signs(node)
        elif inputs and _passes_on(node, all(inputs)):
            removed = _removed_signs(node)
            is_reduced[node] = all(inputs) or bool(removed and signs[node] <= removed)
            if _may_change_sign(node, is_reduced):
                signs[node] = {-1, 1}
    return set(is_reduced)


def holders_from_state(graph_module: GraphModule) -> set[Node]:
    """The nodes whose result may hold a mask value that an earlier call left in a buffer."""
    if not state_of(graph_module):
        return set()
    with real_tensors():
        writes = filter(is_write, _reached(graph_module, _is_source))
    buffers = {first_input(each).target for each in writes if first_input(each).op == "get_attr"}
    return _reached(graph_module, lambda node: node.op == "get_attr" and node.target in buffers)


def holders_of_infinity(graph_module: GraphModule) -> set[Node]:
    """The nodes whose result may hold an infinity or another mask value."""
    return _reached(graph_module, _is_source) | holders_from_state(graph_module)


def carriers_of_infinity(graph_module: GraphModule) -> set[Node]:
    """The nodes that give or read such a value, and so cannot be quantized."""
    holders = holders_of_infinity(graph_module)
    calls = (node for node in all_nodes(graph_module) if node.op == "call_function")
    return holders | {x for x in calls if _is_source(x) or not holders.isdisjoint(x.all_input_nodes)}
