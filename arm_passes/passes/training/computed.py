"""For training: ``gain.view(1, -1)``, ``w + a @ b``, and any other value computed from parameters alone
-> a constant stand-in, whose recipe computes it afresh in each step

Arm's constant folding would replace it for good, and its parameters would stop learning.
"""

from operator import attrgetter
from typing import Any

import torch
from torch.fx import GraphModule, Node

from arm_passes.passes.base.known_values import KnownValues
from arm_passes.passes.base.nodes import is_tensor
from arm_passes.passes.base.rewrite import GraphPass
from arm_passes.passes.training.recipes import stand_in


class HideComputedParametersPass(GraphPass):
    """Leaves Arm's constant folding nothing to fold that depends on a parameter."""

    def edit(self, module: GraphModule, fake_mode: Any) -> bool:
        known, parameters, computed = KnownValues(module), set[Node](), list[Node]()
        for node in module.graph.nodes:
            if node.op == "get_attr" and isinstance(attrgetter(node.target)(module), torch.nn.Parameter):
                parameters.add(node)
            elif node in known and not parameters.isdisjoint(node.all_input_nodes):
                parameters.add(node)
                computed.append(node)
        read = [each for each in computed if is_tensor(each) and not parameters.issuperset(each.users)]
        for node in reversed(read):
            stand_in(module, node, fake_mode)
        return bool(read)
