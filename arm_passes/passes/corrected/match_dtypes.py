"""A quantized ``where``
-> the same, with no cast

Stock casts its choices to one dtype. It goes by their traced dtypes, in which a quantized fill is still
float32, and so it casts the other choice from int8 to float32.
"""

from typing import Any

from executorch.exir.pass_base import PassResult
from torch.fx import GraphModule

from arm_passes.upstream.arm import edge, stock_pass
from arm_passes.upstream.tracing import retrace

_Stock: Any = stock_pass("MatchArgDtypePass")


class MatchArgDtypePass(_Stock):
    """Leaves alone a ``where`` whose choices are both quantized."""

    def call(self, graph_module: GraphModule) -> PassResult:
        for node in graph_module.graph.find_nodes(op="call_function", target=edge.where.self):
            if node.meta.get("input_qparams", {}).keys() >= {1, 2}:
                retrace.hide(node)
        result = super().call(graph_module)
        retrace.reveal(result.graph_module)
        return result
