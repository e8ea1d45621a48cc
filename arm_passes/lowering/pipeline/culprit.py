"""Finds the operator on which a pass fails, by experiment.

Our own traversal attaches the node to an error, as ``error.node``. A stock pass's own loop does not.
"""

import bisect
from collections.abc import Callable

from torch.fx import GraphModule, Node

from arm_passes.lowering.fallback import is_operator
from arm_passes.lowering.provenance import named_nodes
from arm_passes.upstream import retrace


def find_culprit(
    error: Exception, graph_module: GraphModule, run: Callable[[GraphModule], object]
) -> Node | None:
    """The first operator that ``run`` must be able to see in order to fail as it did with ``error``."""
    nodes = {
        name: node for name, node in named_nodes(graph_module) if is_operator(node) and retrace.can_hide(node)
    }
    told = getattr(error, "node", None)
    for node in nodes.values() if isinstance(told, Node) else ():
        if (node.name, node.target) == (told.name, told.target):  # type: ignore[union-attr]
            return node

    def fails(visible: int) -> bool:
        try:
            copies = dict(named_nodes(trial := retrace.copy_of(graph_module)))
            for name in list(nodes)[visible:]:
                retrace.hide(copies[name])
            run(trial)
        except Exception as other:
            return type(other) is type(error)
        return False

    return [None, *nodes.values(), None][bisect.bisect_left(range(len(nodes) + 1), True, key=fails)]
