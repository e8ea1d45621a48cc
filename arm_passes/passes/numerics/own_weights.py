"""``conv(x, weight, bias) * scale`` in float
-> the same, with a weight and a bias that no other operator reads

Stock folds the scale into them next, and names the result after the weight. So two uses of one weight would
both get the first scale.
"""

from torch.export.graph_signature import InputKind
from torch.fx import Node

from arm_passes.passes.base.constants import add_constant, constant_data
from arm_passes.passes.base.nodes import operator_of
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Rewrite
from arm_passes.upstream.arm import edge


class OwnWeightsPass(Rewrite):
    """Gives a convolution its own copy of a weight that is shared, or is a buffer (stock crashes on one)."""

    targets = (edge.convolution.default,)

    def _weights_to_copy(self, node: Node) -> list[Node]:
        program, weights = self.exported_program, [each for each in node.args[1:3] if isinstance(each, Node)]
        buffers = program.graph_signature.inputs_to_buffers
        return [
            x
            for x in weights
            if constant_data(program, x) is not None and (len(x.users) > 1 or x.name in buffers)
        ]

    def decide(self, node: Node) -> Answer:
        if [operator_of(user) for user in node.users] != ["mul"]:
            return LEAVE
        factors = [each for each in next(iter(node.users)).all_input_nodes if each is not node]
        is_constant = all(each.op != "call_function" for each in factors)
        return REWRITE if is_constant and self._weights_to_copy(node) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        for weight in self._weights_to_copy(node):
            data = constant_data(self.exported_program, weight)
            node.replace_input_with(
                weight, add_constant(self.exported_program, "own", data.detach, InputKind.PARAMETER)
            )
        return node
