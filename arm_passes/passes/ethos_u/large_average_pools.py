"""A padded ``AVG_POOL2D`` with a kernel above 8 or a stride above 3, at a batch above 1
-> the same pool at batch 1, with the batch among the channels

Vela 5.2.0 sums each image into a buffer for one image, but at that image's offset in the batch.
"""

from torch.fx import Node

from arm_passes.passes.base.nodes import first_input
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Rewrite
from arm_passes.passes.ethos_u.vela_graph import divides_apart, reshaped, sizes_of
from arm_passes.upstream.arm import tosa


class PoolBatchAsChannelsPass(Rewrite):
    targets = ("AVG_POOL2D",)

    def decide(self, node: Node) -> Answer:
        return REWRITE if divides_apart(node) and sizes_of(node)[0] > 1 else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        x, (batch, *size, depth) = first_input(node), sizes_of(node)
        channels = build(tosa.TRANSPOSE.default, x, [1, 2, 0, 3])
        channels = reshaped(build, channels, [1, *sizes_of(x)[1:3], batch * depth])
        pooled = build.inheriting(node.target, channels, *node.args[1:], **node.kwargs)
        return build(tosa.TRANSPOSE.default, reshaped(build, pooled, [*size, batch, depth]), [2, 0, 1, 3])
