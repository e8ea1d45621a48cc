"""``x[start:end]``, where a size of 1 leaves fewer elements than the bounds ask for
-> the same slice, with its bounds clamped to the axis by explicit ``min`` and ``max``

torch traces as if no size were 1, so it takes ``x[-2:]`` to have two elements. Each later step would believe
that: a mean would divide by 2. So this runs first, before quantization and before exir decomposes.
"""

from executorch.exir.pass_base import PassResult
from torch.fx import GraphModule, Node

from arm_passes.passes.base.nodes import aten, operands
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Rewrite
from arm_passes.passes.base.slices import extent_of, is_mistraced
from arm_passes.symbolic.ranges import larger


class ClampSliceBoundsPass(Rewrite):
    """Gives each slice a length that holds where a size is 1."""

    targets = (aten.slice.Tensor,)
    is_optional = True  # The partitioner keeps a slice that is still mistraced on the CPU.

    def call(self, graph_module: GraphModule) -> PassResult:
        modified = False
        # Repeat: correcting one slice's length can make a later slice's length wrong.
        for _ in graph_module.graph.nodes:
            if not super().call(graph_module).modified:
                break
            graph_module, modified = self.retraced(graph_module), True
        return PassResult(graph_module, modified)

    def decide(self, node: Node) -> Answer:
        return REWRITE if is_mistraced(node) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        (start, end), named = extent_of(node), operands(node)
        return build.slice(named["self"], named["dim"], start, larger(start, end), named["step"])
