"""Operators whose traced shape is wrong at some declared size.

A delegate takes its sizes from the traced shapes, where CPU kernels work them out again. So such an operator
stays on the CPU, and all that follows it.
"""

from collections.abc import Callable
from typing import Any

from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from arm_passes.passes.base.nodes import first_input, operands, shape_of
from arm_passes.passes.base.slices import is_mistraced
from arm_passes.passes.base.windows import windows_of
from arm_passes.symbolic.canonical import is_dynamic, touches_dynamic
from arm_passes.symbolic.ranges import bounds, equal_despite_guards
from arm_passes.upstream.arm import edge
from arm_passes.upstream.torch_private import pytree

_NOT_ONE = "as if no size were 1; declare a minimum of 2"


def _slice(node: Node) -> str | None:
    return _NOT_ONE if is_mistraced(node) else None


def _squeeze(node: Node) -> str | None:
    x, dims = operands(node).values()
    sizes = [shape_of(x)[dim] for dim in dims if shape_of(x)]
    return _NOT_ONE if any(is_dynamic(size) and bounds(size)[0] == 1 for size in sizes) else None


def _pool(node: Node) -> str | None:
    before, after = shape_of(first_input(node)), pytree.tree_leaves(node.meta["val"])[0].shape
    for axis, window in windows_of(node).items():
        if window.ceil_mode and not equal_despite_guards(window.count(before[axis]), after[axis]):
            return "for one remainder of its stride only; declare a derived dimension such as 2 * h"
    return None


_CHECKS: dict[Any, Callable[[Node], str | None]] = {
    edge.avg_pool2d.default: _pool,
    edge.max_pool2d.default: _pool,
    edge.max_pool2d_with_indices.default: _pool,
    edge.slice_copy.Tensor: _slice,
    edge.squeeze_copy.dims: _squeeze,
}


def mistraced_nodes(graph: Graph) -> dict[Node, str]:
    """Each node whose traced shape cannot be trusted over the declared ranges, with the reason."""
    reasons: dict[Node, str] = {}
    for node in graph.nodes:
        if inherited := next(filter(None, map(reasons.get, node.all_input_nodes)), None):
            reasons[node] = inherited
            continue
        is_checked = node.target in _CHECKS and touches_dynamic(node)
        if is_checked and not free_unbacked_symbols(node.meta["val"]) and (how := _CHECKS[node.target](node)):
            reasons[node] = f"torch traced '{node.name}' {how}"
    return reasons
