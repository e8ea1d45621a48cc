"""``addmm(b, x, W)`` or ``x @ W`` with a constant matrix ``W``, and a linear or convolution without a bias
-> ``linear(x, W.T, b)``, and the same layer with a bias of zeros

Arm's quantizer takes the operand of a matrix product for an activation, so it would store ``W`` in 16 bits
with one scale. The bias gives the quantizer a place to correct the mean error of the rounded weights.
"""

import torch
from torch.fx import Node

from arm_passes.passes.accuracy.attributes import add_parameter, constant_of
from arm_passes.passes.base.nodes import aten, dtype_of, operands, shape_of
from arm_passes.passes.base.rewrite import Builder, Respelling
from arm_passes.upstream.torch_private import real_tensors

LAYERS = (
    aten.linear.default,
    *(each.default for each in (aten.conv1d, aten.conv2d, aten.conv3d)),
    *(each.padding for each in (aten.conv1d, aten.conv2d, aten.conv3d)),
)


class ProductsAsLinearsPass(Respelling):
    """Respells each product with a constant matrix on the right."""

    targets = (aten.addmm.default, aten.matmul.default, aten.mm.default)

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        *addends, x, matrix = node.args[:3]
        named, weight = operands(node), constant_of(matrix)
        if weight is None or weight.dim() != 2 or weight.dtype != torch.float32:
            return None
        if len(shape_of(x)) < 2 or named.get("alpha", 1) != 1 or named.get("beta", 1) != 1:  # type: ignore[arg-type]
            return None
        with real_tensors():
            weight = weight.T
        transposed = add_parameter(build, "linear_weight", weight)
        if not addends:
            return build(aten.linear.default, x, transposed)
        if (bias := constant_of(addends[0])) is not None and bias.shape == weight.shape[:1]:
            return build(aten.linear.default, x, transposed, add_parameter(build, "linear_bias", bias))
        return build(aten.add.Tensor, build(aten.linear.default, x, transposed), addends[0])


class AddBiasesPass(Respelling):
    """Costs nothing on the device, where every such layer has a bias."""

    targets = LAYERS

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        weight = constant_of(node.args[1])
        if operands(node)["bias"] is not None or weight is None or weight.dim() < 2:
            return None
        with real_tensors():
            zeros = torch.zeros(len(weight), dtype=dtype_of(node))
        kwargs = {name: each for name, each in node.kwargs.items() if name != "bias"}
        bias = add_parameter(build, "zero_bias", zeros)
        return build(node.target, *node.args[:2], bias, *node.args[3:], **kwargs)
