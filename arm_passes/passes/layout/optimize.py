"""The permutes that the convolution, pool and resize rewrites leave around each operator
-> as few as the graph needs

Stock's four view and permute optimizers take size nodes for tensors. This pass stands in for them on
dynamic graphs. It reads sizes from the traced values, and writes them as nodes.
"""

import torch
from executorch.exir.pass_base import PassResult
from torch.fx import Graph, GraphModule, Node

from arm_passes.passes.base.builder import tracing
from arm_passes.passes.base.constants import add_constant, constant_data
from arm_passes.passes.base.nodes import first_input, shape_of
from arm_passes.passes.base.rewrite import GraphPass
from arm_passes.passes.layout.chains import PERMUTE, VIEW, move_past_views, order_of, simplify_chains
from arm_passes.passes.layout.regions import Ties, permute_regions, share_permutes
from arm_passes.upstream.arm import SPECIAL_DTYPE

# A permute crosses one region and one view in each round. The limit keeps the pass linear.
_MOST_ROUNDS = 6


def _permutes(graph: Graph) -> list[Node]:
    return graph.find_nodes(op="call_function", target=PERMUTE)


class OptimizeLayoutPass(GraphPass):
    """Cancels and merges views and permutes."""

    def call(self, graph_module: GraphModule) -> PassResult:
        graph = graph_module.graph
        self._constants = {node: constant_data(self.exported_program, node) for node in graph.nodes}
        with tracing(graph_module) as fake_mode:
            share_permutes(graph, fake_mode)
            simplify_chains(graph, fake_mode)
            for ties in (Ties.CHEAPEST, Ties.DOWN, Ties.UP, Ties.CHEAPEST):
                for _ in range(_MOST_ROUNDS):
                    moved = ties is not Ties.CHEAPEST and move_past_views(graph, fake_mode, ties is Ties.DOWN)
                    moved |= permute_regions(graph, fake_mode, self._is_constant, ties)
                    if not moved:
                        break
                    simplify_chains(graph, fake_mode)
        for permute in filter(self._is_constant, _permutes(graph)):
            self._fold(permute)
        graph.eliminate_dead_code()
        graph_module.recompile()
        return PassResult(graph_module, True)

    def _is_constant(self, node: Node) -> bool:
        """Whether a permute of ``node`` can be done ahead of time."""
        while node.target in (VIEW, PERMUTE):
            node = first_input(node)
        return self._constants.get(node) is not None

    def _data(self, node: Node) -> torch.Tensor:
        if node.op == "placeholder":
            return self._constants[node].detach()
        source = self._data(first_input(node))
        return source.permute(order_of(node)) if node.target == PERMUTE else source.reshape(shape_of(node))

    def _fold(self, permute: Node) -> None:
        constant = add_constant(self.exported_program, "permuted", lambda: self._data(permute))
        self._constants[constant] = constant_data(self.exported_program, constant)
        if SPECIAL_DTYPE in first_input(permute).meta:
            constant.meta[SPECIAL_DTYPE] = first_input(permute).meta[SPECIAL_DTYPE]
        permute.replace_all_uses_with(constant)
