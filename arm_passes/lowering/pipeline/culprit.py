"""Finds the operator on which a pass fails.

Our own traversal attaches the node to an error, as ``error.node``. A stock pass does not, so it is run again
on copies of the graph in which more and more operators are hidden from it.
"""

import bisect
from collections.abc import Callable

from torch.fx import GraphModule, Node

from arm_passes.lowering.fallback import is_operator
from arm_passes.lowering.provenance import named_nodes
from arm_passes.upstream.tracing import retrace


def find_culprit(
    error: Exception, graph_module: GraphModule, run: Callable[[GraphModule], object]
) -> Node | None:
    """The first operator that makes ``run`` raise an error of this type; None if no operator does."""
    nodes = {
        name: node for name, node in named_nodes(graph_module) if is_operator(node) and retrace.can_hide(node)
    }
    told = getattr(error, "node", None)
    for node in nodes.values() if isinstance(told, Node) else ():
        if (node.name, node.target) == (told.name, told.target):  # type: ignore[union-attr]
            return node

    def fails(visible: int) -> bool:
        try:
            copies = dict(named_nodes(copy := retrace.copy_of(graph_module)))
            for name in list(nodes)[visible:]:
                retrace.hide(copies[name])
            run(copy)
        except Exception as other:
            return type(other) is type(error)
        return False

    return [None, *nodes.values(), None][bisect.bisect_left(range(len(nodes) + 1), True, key=fails)]
