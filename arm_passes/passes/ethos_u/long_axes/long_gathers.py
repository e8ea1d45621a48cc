"""``GATHER`` with 65,536 indices or more
-> one for each 65,535 indices, joined by ``CONCAT``

Vela 5.2.0 keeps 16 bits of the count, so most of the result is never written.
"""

from torch.fx import Node

from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Rewrite
from arm_passes.passes.ethos_u.vela_graph import parts_of, sizes_of, sliced
from arm_passes.upstream.arm import tosa

_MOST = 65_535


class SplitLongGathersPass(Rewrite):
    targets = ("GATHER",)

    def decide(self, node: Node) -> Answer:
        return REWRITE if max(sizes_of(node)[:2]) > _MOST else LEAVE

    def _gathered(self, build: Builder, values: Node, indices: Node) -> Node:
        batch, count = sizes_of(indices)
        if max(batch, count) <= _MOST:
            return build(tosa.GATHER.default, values, indices)
        axis, parts = 0 if batch > _MOST else 1, []
        for part in parts_of(sizes_of(indices)[axis], _MOST):
            rows = sliced(build, values, 0, part) if axis == 0 else values
            parts.append(self._gathered(build, rows, sliced(build, indices, axis, part)))
        return build(tosa.CONCAT.default, parts, axis=axis)

    def rewrite(self, node: Node, build: Builder) -> Node:
        return self._gathered(build, *node.args)  # type: ignore[arg-type]
