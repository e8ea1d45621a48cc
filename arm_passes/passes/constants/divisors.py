"""Before quantization: ``x / c``, with ``c`` a constant tensor
-> ``x * (1 / c)``, with the reciprocal computed ahead of time

Stock quantizes ``c`` first, which rounds its small elements to 0.
"""

from typing import Any

from torch.fx import GraphModule, Node

from arm_passes.passes.base.constants import Store
from arm_passes.passes.base.nodes import aten, is_float, operands
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Respelling
from arm_passes.passes.constants.size_only import SizeOnly
from arm_passes.upstream.torch_private import real_tensors


class DivideByConstantsPass(Respelling):
    """Leaves a ``reciprocal`` of a constant, which the passes that store constants then compute."""

    targets = (aten.div.Tensor,)

    def edit(self, module: GraphModule, fake_mode: Any) -> bool:
        self._known = SizeOnly(module, Store(module, None))
        return super().edit(module, fake_mode)

    def decide(self, node: Node) -> Answer:
        x, divisor = operands(node).values()
        is_constant = is_float(divisor) and divisor in self._known and not self._known.sizes_of(divisor)
        if not is_constant or not is_float(x) or x in self._known:
            return LEAVE
        with real_tensors():
            reciprocal = self._known.evaluate(self._known.cone(divisor), {}).reciprocal()
            return REWRITE if reciprocal.isfinite().all() else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        x, divisor = operands(node).values()
        return build(aten.mul.Tensor, x, build(aten.reciprocal.default, divisor))
