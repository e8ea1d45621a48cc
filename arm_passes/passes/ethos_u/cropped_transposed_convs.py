"""A strided ``TRANSPOSE_CONV2D`` with padding, along an axis where the input or the result has size 1
-> the same with a row of zeros after the input and no cropping, and a ``SLICE``

Vela 5.2.0 makes operations there that read only padding, or refuses the operator.
"""

from torch.fx import Node

from arm_passes.passes.base.nodes import first_input, input_qparams
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Rewrite
from arm_passes.passes.base.slices import shape_constant
from arm_passes.passes.ethos_u.vela_graph import (
    kind_of,
    listed,
    reshaped,
    sizes_of,
    source_of,
)
from arm_passes.upstream.arm import tosa


def _is_thin(conv: Node, axis: int) -> bool:
    size = min(sizes_of(first_input(conv))[1 + axis], sizes_of(conv)[1 + axis])
    return size == 1 < listed(conv.args[4])[axis] and any(listed(conv.args[3])[2 * axis : 2 * axis + 2])


class CropAfterTransposedConvolutionPass(Rewrite):
    targets = ("RESCALE",)

    def decide(self, node: Node) -> Answer:
        conv = source_of(first_input(node))
        is_due = kind_of(conv) == "TRANSPOSE_CONV2D" and (_is_thin(conv, 0) or _is_thin(conv, 1))
        return REWRITE if is_due else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        conv = source_of(first_input(node))
        pad, more, starts = listed(conv.args[3]), [0] * 8, [0] * 4
        for axis in (each for each in (0, 1) if _is_thin(conv, each)):
            more[2 * axis + 3], starts[1 + axis] = 1, -pad[2 * axis]
            pad[2 * axis : 2 * axis + 2] = 0, 0
        zero = input_qparams(conv).get_zp_per_tensor()
        x = build(tosa.PAD.default, first_input(conv), shape_constant(build, more), value=zero)
        whole = build(conv.target, x, *conv.args[1:3], pad, *conv.args[4:])
        whole.meta = {**conv.meta, "val": whole.meta["val"]}
        scaled = build.inheriting(node.target, whole, *node.args[1:], **node.kwargs)
        bounds = shape_constant(build, starts), shape_constant(build, sizes_of(conv))
        return reshaped(build, build(tosa.SLICE.default, scaled, *bounds), sizes_of(node))
