"""Before quantization: ``arange(n)`` or ``full(sizes, k)`` in int64
-> the same in int32

Stock computes each such constant to see whether it fits, which needs concrete sizes.
"""

import torch
from executorch.exir.pass_base import PassResult
from torch.fx import GraphModule, Node

from arm_passes.passes.rewrite import Builder, Rewrite, dtype_of, operands
from arm_passes.symbolic.canonical import touches_dynamic
from arm_passes.symbolic.ranges import LARGEST_SIZE, bounds

aten = torch.ops.aten


class NarrowDynamicConstantsPass(Rewrite):
    """Makes dynamic int64 constants int32, where the ranges prove that they fit."""

    targets = (aten.arange.default, aten.arange.start, aten.arange.start_step, aten.full.default)

    def call(self, graph_module: GraphModule) -> PassResult:
        if not self.rewrite_all(graph_module):
            return PassResult(graph_module, False)
        return super(Rewrite, self).call(graph_module)  # The retrace carries the dtype to the users.

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        if dtype_of(node) != torch.int64 or not touches_dynamic(node):
            return None
        numbers = [value for value in operands(node).values() if isinstance(value, int | torch.SymInt)]
        if any(abs(limit) > LARGEST_SIZE for number in numbers for limit in bounds(number)):
            return None
        node.update_kwarg("dtype", torch.int32)
        return node
