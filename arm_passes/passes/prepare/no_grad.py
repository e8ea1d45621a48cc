"""Before quantization: a ``with torch.no_grad():`` block, which export keeps as a graph of its own
-> its operators, in the outer graph

The quantizer does not look into such a block, so its operators would stay in float and on the CPU.
A block that changes a tensor in place is left as it is: outside it, autograd may forbid the change.
"""

from typing import Any

import torch
from torch.fx import GraphModule, Node

from arm_passes.passes.base.rewrite import GraphPass
from arm_passes.upstream.torch_private import schema_of

_BLOCK = torch.ops.higher_order.wrap_with_set_grad_enabled


def _only_computes(block: GraphModule) -> bool:
    return not any(
        node.op == "get_attr" or getattr(schema_of(node.target), "is_mutable", False)
        for node in block.graph.nodes
    )


def _inline(node: Node, block: GraphModule) -> None:
    inputs: dict[Node, Any] = dict(zip(block.graph.find_nodes(op="placeholder"), node.args[2:], strict=True))
    with node.graph.inserting_before(node):
        results: Any = node.graph.graph_copy(block.graph, inputs)
    for item in list(node.users):
        item.replace_all_uses_with(results[item.args[1]])
        node.graph.erase_node(item)
    node.graph.erase_node(node)


class InlineNoGradPass(GraphPass):
    """For inference only, where gradients make no difference."""

    def is_due(self, module: GraphModule) -> bool:
        return bool(module.graph.find_nodes(op="call_function", target=_BLOCK))

    def edit(self, module: GraphModule, fake_mode: Any) -> bool:
        changed = False
        for node in module.graph.find_nodes(op="call_function", target=_BLOCK):
            name = node.args[1]
            block: Any = module.get_submodule(name.target)
            if _only_computes(block):
                _inline(node, block)
                module.graph.erase_node(name)
                module.delete_submodule(name.target)
                changed = True
        return changed
