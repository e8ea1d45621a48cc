"""``max_pool2d(x)`` on a dynamic height or width
-> ``permute(tosa.MAX_POOL2D(permute(x), pad=[leading, trailing, ...]))``

Stock branches on the remainder. ``InsertDynamicPaddingPass`` takes a varying padding out of the operator.
"""

from torch.fx import Node

from arm_passes.passes.rewrite import Builder, Rewrite, first_input, shape_of
from arm_passes.passes.windows import TO_CHANNELS_FIRST, TO_CHANNELS_LAST, trailing_of, windows_of
from arm_passes.symbolic.canonical import is_dynamic
from arm_passes.upstream.arm import edge, tosa


class RewriteDynamicMaxPoolPass(Rewrite):
    """Turns ``max_pool2d`` into ``MAX_POOL2D``."""

    targets = (edge.max_pool2d.default,)

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        x, windows = first_input(node), windows_of(node)
        shape = shape_of(x)
        if not is_dynamic(shape[-2:]) or any(window.dilation > 1 for window in windows.values()):
            return None
        pad = [side for axis, w in windows.items() for side in (w.padding, trailing_of(node, axis))]
        kernel, stride = [w.kernel for w in windows.values()], [w.stride for w in windows.values()]
        image = build(edge.permute_copy.default, build.view(x, [1, *shape][-4:]), TO_CHANNELS_LAST)
        pooled = build.inheriting(tosa.MAX_POOL2D.default, image, kernel, stride, pad)
        return build.view(build(edge.permute_copy.default, pooled, TO_CHANNELS_FIRST), shape_of(node))
