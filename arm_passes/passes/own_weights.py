"""``conv(x, weight, bias) * scale`` in float
-> the same, with a weight and a bias that no other operator reads

Stock folds the scale into them next. In the backend it names the result after the weight, so two uses of one
weight both get the first scale. Before quantization it overwrites the tensor, which a tied layer and the
user's own model still read; and it takes a buffer that the model updates for a constant.
"""

import itertools
import operator
from typing import Any

import torch
from torch.export.graph_signature import InputKind
from torch.fx import Node

from arm_passes.passes.constants import add_constant, constant_data
from arm_passes.passes.rewrite import Builder, Rewrite, aten, is_float, operator_of
from arm_passes.passes.writes import state_of
from arm_passes.upstream.arm import edge
from arm_passes.upstream.torch_private import real_tensors


def _copied_attribute(node: Node, build: Builder) -> Node:
    module: Any = node.graph.owning_module
    name = next(each for n in itertools.count() if not hasattr(module, each := f"own_weight_{n}"))
    with real_tensors():
        data = operator.attrgetter(str(node.target))(module).detach().clone()
        module.register_parameter(name, torch.nn.Parameter(data, requires_grad=False))
    with node.graph.inserting_before(build.source):
        copy = node.graph.get_attr(name)
    copy.meta = dict(node.meta)
    return copy


class OwnWeightsPass(Rewrite):
    """Runs just before ``FoldScalarMulIntoConvPass``. Copies that stay equal are merged again later."""

    targets = (aten.conv2d.default, aten.convolution.default, edge.convolution.default)

    def _own(self, weight: Node, build: Builder) -> Node:
        if weight.op == "get_attr":
            return _copied_attribute(weight, build)
        program = self.exported_program
        if program is None or (data := constant_data(program, weight)) is None:
            return weight
        # Stock crashes on a weight that is a buffer.
        if len(weight.users) == 1 and weight.name not in program.graph_signature.inputs_to_buffers:
            return weight
        return add_constant(program, "own", data.detach, InputKind.PARAMETER)

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        if [operator_of(user) for user in node.users] != ["mul"]:
            return None
        (product,), state = node.users, state_of(node.graph.owning_module)  # type: ignore[arg-type]
        if any(each.op == "call_function" and each is not node for each in product.all_input_nodes):
            return None
        weights: Any = filter(is_float, node.args[1:3])
        if any(each.target in state for each in (*node.all_input_nodes[1:], *product.all_input_nodes)):
            # Stock folds only a product that reads the convolution directly.
            product.replace_input_with(node, Builder(product, build.fake_mode)(aten.clone.default, node))
            return node
        before = node.args
        for weight in weights:
            node.replace_input_with(weight, self._own(weight, build))
        return node if node.args != before else None
