"""``convolution(x, ...)``
-> ``permute(tosa.CONV(permute(x), pad=[leading, trailing, ...]))``, ``trailing`` being a node where it varies

Stock derives the trailing padding from a remainder, which is wrong once the input has been cropped or
falls short of the last window, and leaves sizes raw in the views around a 1-D convolution. Weights, bias
and rescaling are stock's. ``InsertDynamicPaddingPass`` takes a varying padding out of the operator.
"""

from typing import Any

from torch.fx import GraphModule

from arm_passes.passes.windows import Window
from arm_passes.symbolic.canonical import has_dynamic_shapes, reroot_sizes
from arm_passes.symbolic.guards import no_new_guards
from arm_passes.symbolic.ranges import Size, shape_env_of
from arm_passes.upstream.arm import stock_pass
from arm_passes.upstream.retrace import sizes_as_nodes

_Stock: Any = stock_pass("RewriteConvPass")


class RewriteConvPass(_Stock):
    """Turns ``convolution`` into the TOSA convolutions."""

    _dynamic = False

    def call(self, graph_module: GraphModule) -> Any:
        self._dynamic = has_dynamic_shapes(graph_module.graph)
        if not self._dynamic:
            return super().call(graph_module)
        with no_new_guards(shape_env_of(graph_module)), sizes_as_nodes(graph_module):
            result = super().call(graph_module)
        if reroot_sizes(result.graph_module.graph):
            result.graph_module.recompile()
        return result

    def _adjust_pad_if_needed(
        self, input_len: Size, input_weight: int, stride: int, pad: int, dilation: int
    ) -> Size:
        if not self._dynamic:
            return super()._adjust_pad_if_needed(input_len, input_weight, stride, pad, dilation)
        return Window(input_weight, stride, pad, dilation).trailing_padding(input_len)
