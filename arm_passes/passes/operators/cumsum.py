"""``cumsum(x, dim)`` with a dynamic size or a long axis, in 16 bits, or of integers
-> ``x += shift(x, 1)``, ``x += shift(x, 2)``, ``x += shift(x, 4)`` and so on, up to its declared maximum

Stock makes it a convolution as long as the axis. Declined: an int8 sum that can overflow 32 bits.
"""

import torch
from executorch.exir.pass_base import PassResult
from torch.fx import GraphModule, Node

from arm_passes.passes.base.nodes import dtype_of, first_input, input_qparams, operands, shape_of
from arm_passes.passes.base.quantized import is_between_q_and_dq, is_computable, magnitude, replace_values
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, TAKE, Answer, Builder, Declined, Rewrite
from arm_passes.passes.base.slices import padded
from arm_passes.symbolic.canonical import is_dynamic
from arm_passes.symbolic.declared import LARGEST_SIZE
from arm_passes.symbolic.ranges import Size, bounds, smaller
from arm_passes.upstream.arm import current_spec, edge

_LONGEST_KERNEL = 1024  # The time and memory of stock's convolution grow with the square of this.


def _length(node: Node) -> Size:
    return (shape_of(node) or [1])[operands(node)["dim"]]


def _running_sum(build: Builder, x: Node, axis: int) -> Node:
    size = shape_of(x)[axis]
    longest = min(bounds(size)[1], LARGEST_SIZE)  # TOSA takes no larger size, not even as a constant.
    for bit in range((longest - 1).bit_length()):
        shift = 2**bit if bit < 8 else smaller(2**bit, size)  # Short inputs are spared a long padding.
        x = build(edge.add.Tensor, x, build.slice(padded(build, x, axis, shift, 0), axis, 0, size))
    return x


class DecomposeDynamicCumsumPass(Rewrite):
    """Turns a running sum into a logarithmic number of additions."""

    targets = (edge.cumsum.default,)

    def decide(self, node: Node) -> Answer:
        if is_between_q_and_dq(node) and bounds(_length(node))[1] > (most := LARGEST_SIZE // magnitude(node)):
            raise Declined(f"its int32 sum holds {most} terms; declare a maximum no larger than that")
        if not shape_of(node) or current_spec().is_U55_subset:
            return LEAVE
        if dtype_of(node) == dtype_of(first_input(node)) == torch.int32:
            return TAKE
        # Stock's weights are in 8 bits, as its input must be. With one tap, it does not quantize them at all.
        is_beyond_stock = (
            is_dynamic(shape_of(node))
            or _length(node) > _LONGEST_KERNEL
            or (is_between_q_and_dq(node) and (_length(node) == 1 or magnitude(node) > 255))
        )
        return TAKE if is_beyond_stock and is_computable(node) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        axis = operands(node)["dim"] % len(shape_of(node))
        if dtype_of(node) == torch.int32:
            return _running_sum(build, first_input(node), axis)
        return replace_values(node, build, lambda x: (_running_sum(build, x, axis), 1))


class KeepCumsumNarrowPass(Rewrite):
    """Once q and dq are folded, torch traces a running sum of int8 as int64, which later passes refuse."""

    targets = (edge.cumsum.default,)

    def call(self, graph_module: GraphModule) -> PassResult:
        result = super().call(graph_module)
        return PassResult(self.retraced(graph_module), True) if result.modified else result

    def decide(self, node: Node) -> Answer:
        return REWRITE if node.meta.get("output_qparams") else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        node.update_kwarg("dtype", node.meta["output_qparams"][0].dtype)
        return node


class TypeCumsumInputPass(Rewrite):
    """Stock gives its kernel the traced dtype of the input, which is float for a quantized ``tanh``."""

    targets = (edge.cumsum.default,)

    def decide(self, node: Node) -> Answer:
        qparams = input_qparams(node)
        return REWRITE if qparams and qparams.dtype != dtype_of(first_input(node)) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        meta = first_input(node).meta
        meta["val"] = meta["val"].to(input_qparams(node).dtype)
        return node
