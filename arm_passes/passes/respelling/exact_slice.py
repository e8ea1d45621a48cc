"""``x[start:end]``, where a size of 1 leaves fewer elements than the bounds ask for
-> the same slice, with its bounds clamped to the axis by explicit ``min`` and ``max``

torch traces as if no size were 1, so it takes ``x[-2:]`` to have two elements. Each later step would believe
that: a mean would divide by 2. So this runs first, before quantization and before exir decomposes.

Where the model itself read that length, the exported program holds only the number 2, and no pass can tell it
from any other 2. Only another export mends that, so the pass says how.
"""

import warnings

from executorch.exir.pass_base import PassResult
from torch.fx import GraphModule, Node

from arm_passes.passes.base.nodes import aten, operands, shape_of
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Rewrite
from arm_passes.passes.base.slices import extent_of, has_declared_sizes, is_mistraced
from arm_passes.symbolic.ranges import Size, bounds, differ_only_at_size_one, larger
from arm_passes.symbolic.raw import all_nodes


def mistraced_slices(graph_module: GraphModule) -> list[Node]:
    """The slices to which export gave a length that is wrong where a size is 1."""
    return [x for x in all_nodes(graph_module) if x.target is aten.slice.Tensor and is_mistraced(x)]


def _overshoots_at_size_one(node: Node) -> bool:
    """Whether the next trace would get the length wrong, even if a size-oblivious export got it right."""
    x, axis, *given, _ = operands(node).values()

    def from_front(bound: Size) -> Size:
        return bound + shape_of(x)[axis] if bounds(bound)[1] < 0 else bound

    return has_declared_sizes(node) and any(
        bound is not None and differ_only_at_size_one(from_front(bound), clamped)
        for bound, clamped in zip(given, extent_of(node), strict=True)
    )


class ClampSliceBoundsPass(Rewrite):
    """Gives each slice a length that holds where a size is 1."""

    targets = (aten.slice.Tensor,)
    is_optional = True  # The partitioner keeps a slice that is still mistraced on the CPU.

    def call(self, graph_module: GraphModule) -> PassResult:
        if slices := mistraced_slices(graph_module):
            warnings.warn(
                f"torch.export traced '{slices[0].name}' as if no size were 1. The slice is corrected, "
                "but if your model reads its length, the exported program is wrong at size 1. Export within "
                "torch.fx.experimental._config.patch(backed_size_oblivious=True), or declare a minimum of 2.",
                stacklevel=2,
            )
        modified = False
        # Repeat: correcting one slice's length can make a later slice's length wrong.
        for _ in graph_module.graph.nodes:
            if not super().call(graph_module).modified:
                break
            graph_module, modified = self.retraced(graph_module), True
        return PassResult(graph_module, modified)

    def decide(self, node: Node) -> Answer:
        return REWRITE if is_mistraced(node) or _overshoots_at_size_one(node) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        (start, end), named = extent_of(node), operands(node)
        return build.slice(named["self"], named["dim"], start, larger(start, end), named["step"])
