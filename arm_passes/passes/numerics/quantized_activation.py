"""``q(relu(conv(x)))``
-> ``q(conv(x))``, only where the zero point is the lowest quantized value, so that ``q`` clamps as ReLU does

Stock also drops the ReLU where the zero point is higher, as when ``cat`` shares it with a signed input. It
raises ``qmin`` instead, to which nothing clamps.
"""

from typing import Any

import torch
from torch.fx import GraphModule, Node

from arm_passes.passes.base.nodes import operands
from arm_passes.upstream.arm import DEQUANTIZE, QUANTIZE, edge, stock_pass
from arm_passes.upstream.hooks import is_fuseable_input
from arm_passes.upstream.tracing.fake_results import fresh_like

_Stock: Any = stock_pass("FuseQuantizedActivationPass")


def _needs_clamp(node: Node) -> bool:
    if node.target not in (edge.relu.default, edge.hardtanh.default) or len(node.users) != 1:
        return False
    (user,) = node.users
    if user.target != QUANTIZE or not is_fuseable_input(node.args[0]):
        return False
    named = operands(user)
    # A symmetric range ends one step above the dtype's minimum, which is close enough.
    return named["zero_point"] > max(named["quant_min"], torch.iinfo(named["dtype"]).min + 1)


class FuseQuantizedActivationPass(_Stock):
    """Fuses a ReLU into the quantization after it, or keeps it as a clamp where that is not enough."""

    def call(self, graph_module: GraphModule) -> Any:
        graph = graph_module.graph
        kept = [node for node in graph.nodes if _needs_clamp(node)]
        for activation in kept:
            self._quantize_before(activation)
        result = super().call(graph_module)
        return result._replace(modified=result.modified or bool(kept))

    @staticmethod
    def _quantize_before(activation: Any) -> None:
        """Gives the convolution its own q and dq, so that the activation is lowered like any other."""
        graph, (quantize,), source = activation.graph, activation.users, activation.args[0]
        with graph.inserting_before(activation):
            quantized = graph.call_function(QUANTIZE, (source, *quantize.args[1:]))
            restored = graph.call_function(DEQUANTIZE, (quantized, *quantize.args[1:]))
        quantized.meta = {**quantize.meta, "val": fresh_like(quantize.meta["val"])}
        restored.meta = {**quantize.meta, "val": fresh_like(source.meta["val"])}
        activation.replace_input_with(source, restored)
