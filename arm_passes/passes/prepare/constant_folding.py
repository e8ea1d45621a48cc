"""Arm's constant folding before quantization
-> nothing, on executorch 1.4, in a model that updates a buffer

That release takes such a buffer for a constant, and carries out an update like ``gain *= 0.9`` on the spot.
"""

from typing import Any

from executorch.exir.pass_base import PassResult
from torch.fx import GraphModule

from arm_passes.passes.base.known_values import state_of
from arm_passes.upstream.arm import stock_pass
from arm_passes.upstream.older_releases import FOLDS_UPDATED_BUFFERS

_Stock: Any = stock_pass("ConstantFoldingPass")


class ConstantFoldingPass(_Stock):
    """Folds constants where that cannot freeze the model's state."""

    def call(self, graph_module: GraphModule) -> Any:
        if FOLDS_UPDATED_BUFFERS and state_of(graph_module):
            return PassResult(graph_module, False)
        return super().call(graph_module)
