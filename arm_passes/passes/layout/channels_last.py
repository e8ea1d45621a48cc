"""A channels-last input or output of a delegate
-> a tensor with its axes in the order of its memory, and a ``permute``

Stock compares strides to find that order, and reshapes the input, both of which branch on sizes.
"""

from typing import Any

from executorch.exir.pass_base import PassResult
from torch.fx import GraphModule, Node

from arm_passes.passes.base.builder import Builder, tracing
from arm_passes.passes.base.nodes import is_tensor, shape_of
from arm_passes.passes.base.rewrite import GraphPass
from arm_passes.symbolic.canonical import has_dynamic_shapes
from arm_passes.symbolic.sources import SIZE
from arm_passes.upstream.arm import edge, stock_pass
from arm_passes.upstream.exir import memory_order

_Stock: Any = stock_pass("NormalizeDelegateIOLayoutPass")


def _stored_order(node: Node) -> list[int] | None:
    order = list(memory_order(node.meta["val"])) if is_tensor(node) else []
    return order if order != sorted(order) else None


class NormalizeDelegateIOLayoutPass(GraphPass, _Stock):
    """Gives a delegate's inputs and outputs the shapes of their memory."""

    def call(self, graph_module: GraphModule) -> PassResult:
        if not has_dynamic_shapes(graph := graph_module.graph):
            return _Stock.call(self, graph_module)
        names, output = self.exported_program.graph_signature.user_inputs, graph.output_node()
        inputs = {
            n: order
            for n in graph.find_nodes(op="placeholder")
            if n.name in names and (order := _stored_order(n))
        }
        outputs = {node: order for node in output.all_input_nodes if (order := _stored_order(node))}
        if not inputs and not outputs:
            return PassResult(graph_module, False)
        first = next(node for node in graph.nodes if node.op != "placeholder")
        with tracing(graph_module) as fake_mode:
            for node, order in outputs.items():
                build = Builder(output, fake_mode)
                build.meta = node.meta
                output.replace_input_with(node, build(edge.permute_copy.default, node, order))
            for node, order in inputs.items():
                users, restoring = list(node.users), [order.index(axis) for axis in range(len(order))]
                node.meta["val"] = node.meta["val"].new_empty([shape_of(node)[axis] for axis in order])
                restored = Builder(first, fake_mode).permute(node, restoring)
                for user in users:
                    if user.target == SIZE:
                        user.update_arg(1, restoring[user.args[1]])
                    else:
                        user.replace_input_with(node, restored)
        return PassResult(self.retraced(graph_module), True)
