"""The permutes that the convolution, pool and resize rewrites leave around each operator
-> as few as the graph needs

Stock's four view and permute optimizers take size nodes for tensors. This pass stands in for them on
dynamic graphs. It reads sizes from the traced values, and writes them as nodes.
"""

from typing import Any

from executorch.exir.pass_base import PassResult
from torch.fx import GraphModule, Node

from arm_passes.passes.layout.chains import PERMUTE, VIEW, simplify_chains
from arm_passes.passes.layout.regions import Ties, permute_regions, share_permutes
from arm_passes.passes.rewrite import Rewrite, first_input, tracing
from arm_passes.upstream.arm import stock_pass
from arm_passes.upstream.retrace import with_cheap_retrace


class OptimizeLayoutPass(Rewrite):
    """Cancels and merges views and permutes."""

    exported_program: Any = None  # Set by the driver.

    def _is_constant(self, node: Node) -> bool:
        """Whether a permute of ``node`` is done ahead of time."""
        while node.target in (VIEW, PERMUTE):
            node = first_input(node)
        if node.op != "placeholder" or self.exported_program is None:
            return False
        return node.name not in self._user_inputs

    def call(self, graph_module: GraphModule) -> PassResult:
        graph = graph_module.graph
        self._user_inputs = set(
            self.exported_program.graph_signature.user_inputs if self.exported_program else ()
        )

        def count() -> int:
            return len(graph.find_nodes(op="call_function", target=PERMUTE, sort=False))

        with tracing(graph_module) as fake_mode:
            share_permutes(graph, fake_mode)
            simplify_chains(graph, fake_mode)
            for rounds in ((Ties.DOWN, Ties.UP), (Ties.CHEAPEST,)):
                before = None
                while count() and count() != before:
                    before = count()
                    for ties in rounds:
                        permute_regions(graph, fake_mode, self._is_constant, ties)
                        simplify_chains(graph, fake_mode)
        graph.eliminate_dead_code()
        graph_module.recompile()
        if any(self._is_constant(node) for node in graph.find_nodes(op="call_function", target=PERMUTE)):
            fold = with_cheap_retrace(stock_pass("FuseConstantArgsPass")(self.exported_program))
            graph_module = fold(graph_module).graph_module
        return PassResult(graph_module, True)
