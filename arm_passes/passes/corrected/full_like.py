"""``full_like(x, value, dtype=d)``
-> ``full([sizes of x], value, dtype=d)``

Stock ignores ``dtype=``, and asks ``x`` for its sizes, which keeps a dead ``x`` alive.
"""

from typing import Any

from torch.fx import GraphModule, Node

from arm_passes.passes.base.nodes import dtype_of, first_input, shape_of
from arm_passes.passes.base.rewrite import Builder, Correction
from arm_passes.upstream.arm import edge, stock_pass

_Stock: Any = stock_pass("ConvertFullLikeToFullPass")


class ConvertFullLikeToFullPass(Correction, _Stock):
    """Turns ``full_like`` into ``full``."""

    targets = (edge.full_like.default,)

    def is_wrong_in_stock(self, graph_module: GraphModule) -> bool:
        # A quantized constant takes its dtype from its parameters later on, so stock is right about it.
        return any(
            dtype_of(node) != dtype_of(first_input(node)) and not node.meta.get("output_qparams")
            for node in graph_module.graph.find_nodes(op="call_function", target=edge.full_like.default)
        )

    def rewrite(self, node: Node, build: Builder) -> Node:
        return build.inheriting(edge.full.default, shape_of(node), node.args[1], dtype=dtype_of(node))
