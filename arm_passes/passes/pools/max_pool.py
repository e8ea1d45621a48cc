"""``max_pool2d(x)`` on a dynamic height or width
-> ``permute(tosa.MAX_POOL2D(permute(x), pad=[leading, trailing, ...]))``

Stock branches on the remainder. ``InsertDynamicPaddingPass`` takes a varying padding out of the operator.
"""

from torch.fx import Node

from arm_passes.passes.base.nodes import first_input, shape_of
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Rewrite
from arm_passes.passes.base.windows import TO_CHANNELS_FIRST, TO_CHANNELS_LAST, trailing_of, windows_of
from arm_passes.symbolic.canonical import is_dynamic
from arm_passes.upstream.arm import edge, tosa


class RewriteDynamicMaxPoolPass(Rewrite):
    """Turns ``max_pool2d`` into ``MAX_POOL2D``."""

    targets = (edge.max_pool2d.default,)

    def decide(self, node: Node) -> Answer:
        is_dilated = any(window.dilation > 1 for window in windows_of(node).values())
        return REWRITE if is_dynamic(shape_of(first_input(node))[-2:]) and not is_dilated else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        x, windows = first_input(node), windows_of(node)
        pad = [side for axis, w in windows.items() for side in (w.padding, trailing_of(node, axis))]
        kernel, stride = [w.kernel for w in windows.values()], [w.stride for w in windows.values()]
        image = build(edge.permute_copy.default, build.view(x, [1, *shape_of(x)][-4:]), TO_CHANNELS_LAST)
        pooled = build.inheriting(tosa.MAX_POOL2D.default, image, kernel, stride, pad)
        return build.view(build(edge.permute_copy.default, pooled, TO_CHANNELS_FIRST), shape_of(node))
