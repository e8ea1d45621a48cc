"""A size that export has fixed, but that is still a SymInt
-> a plain int, so that no pass takes it for a size that varies
"""

from typing import Any

import torch
from torch.fx import GraphModule

from arm_passes.passes.base.nodes import is_tensor
from arm_passes.passes.base.rewrite import GraphPass
from arm_passes.symbolic.canonical import is_dynamic, replace_input, settle_fixed_sizes
from arm_passes.symbolic.ranges import bounds
from arm_passes.upstream.torch_private import is_symbolic


class SettleFixedSizesPass(GraphPass):
    """Replaces each SymInt that has only one possible value by an int, in the whole edge program."""

    def is_due(self, module: GraphModule) -> bool:
        inputs = filter(is_tensor, module.graph.find_nodes(op="placeholder"))
        return module is self.exported_program.graph_module and any(
            is_symbolic(x.meta["val"]) for x in inputs
        )

    def edit(self, module: GraphModule, fake_mode: Any) -> bool:
        changed = settle_fixed_sizes(module.graph)
        # torch may trace a fixed result from a size that only the ranges fix, as n // 10 for n up to 9.
        for node in module.graph.nodes:
            if is_tensor(node) and not is_dynamic(node.meta["val"]):
                for size in node.all_input_nodes:
                    value = size.meta.get("val")
                    if isinstance(value, torch.SymInt) and (ends := bounds(value))[0] == ends[1]:
                        replace_input(node, size, ends[0])
                        changed = True
        return changed
