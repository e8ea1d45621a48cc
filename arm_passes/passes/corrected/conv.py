"""``convolution(x, ...)``
-> ``permute(tosa.CONV(permute(x), pad=[leading, trailing, ...]))``, ``trailing`` being a node where it varies

Stock derives the trailing padding from a remainder, which is wrong once the input has been cropped or
falls short of the last window, and leaves sizes raw in the views around a 1-D convolution. Weights, bias
and rescaling are stock's, except that a 16-bit result always saturates. ``InsertDynamicPaddingPass`` takes a
varying padding out of the operator.
"""

from typing import Any

from torch.fx import GraphModule

from arm_passes.passes.base.windows import Window
from arm_passes.symbolic.canonical import has_dynamic_shapes, reroot_sizes
from arm_passes.symbolic.declared import shape_env_of
from arm_passes.symbolic.guards import no_new_guards
from arm_passes.symbolic.ranges import Size, example_value
from arm_passes.upstream.arm import SaturatingConv
from arm_passes.upstream.hooks import HookedRewriteConv
from arm_passes.upstream.tracing.retrace import sizes_as_nodes


def _trailing_padding(size: Size, *window: Any) -> Size:
    return Window(*window).trailing_padding(size)


class RewriteConvPass(SaturatingConv, HookedRewriteConv):
    """Turns ``convolution`` into the TOSA convolutions."""

    def weight_shape(self, proposed: tuple[Size, ...]) -> tuple[int, ...]:
        """Arm reshapes by the input's channels. They may be a SymInt, though the weight allows one value."""
        return tuple(map(example_value, proposed))

    def call(self, graph_module: GraphModule) -> Any:
        self.trailing_padding = _trailing_padding if has_dynamic_shapes(graph_module.graph) else None
        if self.trailing_padding is None:
            return super().call(graph_module)
        with no_new_guards(shape_env_of(graph_module)), sizes_as_nodes(graph_module):
            result = super().call(graph_module)
        if reroot_sizes(result.graph_module.graph):
            result.graph_module.recompile()
        return result
