"""Keeps torchao from following shared quantization specs in a circle.

torchao gathers the tensors that share an observer into trees, and reads a tree's spec at its root. Where a
tensor has three readers, the root can be one whose spec only refers to another member of its own tree.
"""

from functools import cache, wraps
from importlib import import_module
from typing import Any
from weakref import WeakSet

from torch.fx import Graph
from torchao.quantization.pt2e.quantizer import SharedQuantizationSpec

from arm_passes.upstream.arm import missing

_graphs: WeakSet[Graph] = WeakSet()


@cache
def _wrap_union() -> None:
    prepare: Any = import_module("torchao.quantization.pt2e.prepare")
    if not {"_union", "_find_root_edge_or_node"} <= vars(prepare).keys():
        raise missing("torchao that groups observers with _union")
    stock = prepare._union

    @wraps(stock)
    def union(parent: Any, child: Any, parents: dict[Any, Any], specs: dict[Any, Any]) -> None:
        is_ours = (child[1] if isinstance(child, tuple) else child).graph in _graphs
        root = prepare._find_root_edge_or_node(parent, parents)
        if is_ours and isinstance(specs[root], SharedQuantizationSpec):
            parent, child = child, parent
        stock(parent, child, parents, specs)

    prepare._union = union


def root_groups_at_own_specs(graph: Graph) -> None:
    """When ``graph`` gets its observers, a member with a spec of its own is preferred as a root."""
    _wrap_union()
    _graphs.add(graph)
