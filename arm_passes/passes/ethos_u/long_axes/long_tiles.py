"""``TILE`` that repeats an axis more than 256 times
-> ``TILE`` in stages of 64, and a ``CONCAT`` with the repeats that are left over

Vela 5.2.0 makes one operation for each repeat. With 131,072 of them, it runs out of memory.
"""

from torch.fx import Node

from arm_passes.passes.base.nodes import first_input
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Rewrite
from arm_passes.passes.base.slices import shape_constant
from arm_passes.passes.ethos_u.vela_graph import listed, sizes_of
from arm_passes.upstream.arm import tosa

_MOST, _STAGE = 256, 64


def _tiled(build: Builder, x: Node, axis: int, times: int) -> Node:
    if times == 1:
        return x
    if times <= _MOST:
        multiples = [times if each == axis else 1 for each in range(len(sizes_of(x)))]
        return build(tosa.TILE.default, x, shape_constant(build, multiples))
    blocks, left = divmod(times, _STAGE)
    whole = _tiled(build, _tiled(build, x, axis, _STAGE), axis, blocks)
    return build(tosa.CONCAT.default, [whole, _tiled(build, x, axis, left)], axis=axis) if left else whole


class TileInStagesPass(Rewrite):
    targets = ("TILE",)

    def decide(self, node: Node) -> Answer:
        return REWRITE if max(listed(node.args[1])) > _MOST else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        x = first_input(node)
        for axis, times in enumerate(listed(node.args[1])):
            x = _tiled(build, x, axis, times)
        return x
