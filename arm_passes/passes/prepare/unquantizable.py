"""Before quantization: an operator on float64, complex or infinite values, on integers mixed with floats,
or on positions that no table holds
-> the same operator, kept out of quantization

Arm's annotators look at the operator alone. A dequantized tensor is float32, and holds no infinity.
"""

import torch
from executorch.exir.pass_base import PassResult
from torch.fx import GraphModule, Node

from arm_passes.passes.base.kinds import CASTS, FILLS
from arm_passes.passes.base.nodes import (
    is_float,
    is_tensor,
    operands,
    operator_of,
    same_shape,
    shape_of,
    writes_several_places,
)
from arm_passes.passes.base.rewrite import GraphPass
from arm_passes.passes.constants.counted import STAYS_IN_FLOAT
from arm_passes.passes.masks.infinities import carriers_of_infinity
from arm_passes.symbolic.canonical import is_dynamic
from arm_passes.symbolic.raw import all_nodes
from arm_passes.upstream.arm import DISALLOW_TFA
from arm_passes.upstream.torch_private import pytree

_DATA = ("self", "other", "tensors", "exponent", "min", "max")


def exceeds_float32(node: Node) -> bool:
    """Whether ``node`` gives float64 or complex values."""
    values = pytree.tree_leaves(node.meta.get("val"))
    return any(
        torch.is_tensor(each) and (each.is_complex() or each.dtype == torch.float64) for each in values
    )


def _is_mixed(node: Node) -> bool:
    name = operator_of(node)
    if not name or name in CASTS or name in FILLS or name.endswith("_like"):
        return False
    data = list(filter(is_tensor, pytree.tree_leaves([operands(node).get(each) for each in _DATA])))
    return any(map(is_float, (node, *data))) and not all(map(is_float, data))


def _is_misdecomposed(node: Node) -> bool:
    """Arm would leave out an LSTM's projection, or keep only the last value that is added at one index."""
    if operator_of(node) == "lstm":
        hidden, cell = operands(node)["hx"]
        return not same_shape(shape_of(hidden), shape_of(cell))
    return operator_of(node) == "index_put" and operands(node)["accumulate"] and writes_several_places(node)


def _holds_a_size(node: Node) -> bool:
    return operator_of(node) == "full" and is_dynamic(operands(node)["fill_value"])


def unquantizable(graph_module: GraphModule) -> set[Node]:
    """The operators that must stay in their own dtype."""
    nodes = all_nodes(graph_module)
    found = {
        node for node in nodes if any(map(exceeds_float32, (node, *node.all_input_nodes))) or _is_mixed(node)
    }
    found |= carriers_of_infinity(graph_module) | set(filter(_is_misdecomposed, nodes))
    found |= {node for node in nodes if STAYS_IN_FLOAT in node.meta}
    # A size that only these read would be rounded for nothing.
    found |= {node for node in nodes if _holds_a_size(node) and found.issuperset(node.users)}
    return {node for node in found if node.op == "call_function"}


class KeepUnquantizablePass(GraphPass):
    """Keeps stock's decompositions away from these operators."""

    def call(self, graph_module: GraphModule) -> PassResult:
        nodes = unquantizable(graph_module)
        for node in nodes:
            node.meta[DISALLOW_TFA] = True
        return PassResult(graph_module, bool(nodes))
