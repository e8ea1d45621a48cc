"""``linear(x[..., in], weight, bias)``
-> a 1x1 convolution over ``x`` viewed as one row of pixels, viewed back to ``[..., out]``

Stock cannot produce the row count when an input dimension is derived, such as ``t + 1``.
"""

import math
from typing import Any

from torch.fx import Node

from arm_passes.passes.base.nodes import operands, shape_of
from arm_passes.passes.base.rewrite import REWRITE, Answer, Builder, Correction
from arm_passes.passes.base.windows import TO_CHANNELS_FIRST, TO_CHANNELS_LAST, check_weight
from arm_passes.upstream.arm import edge, stock_pass

_Stock: Any = stock_pass("DecomposeLinearPass")


class DecomposeLinearPass(Correction, _Stock):
    """Turns ``linear`` into a convolution."""

    targets = (edge.linear.default,)

    def decide(self, node: Node) -> Answer:
        check_weight(node)
        return REWRITE

    def rewrite(self, node: Node, build: Builder) -> Node:
        x, weight, bias = operands(node).values()
        leading, features = shape_of(x)[:-1], shape_of(weight)[-1]
        outputs = math.prod(shape_of(weight)[:-1])
        # The features are the channels, so these permutes cancel against those of the convolution.
        pixels = build.view(x, [1, 1, math.prod(leading), features])
        image = build(edge.permute_copy.default, pixels, TO_CHANNELS_FIRST)
        kernel = build.view(weight, [outputs, features, 1, 1])
        convolved = build.inheriting(
            edge.convolution.default, image, kernel, bias, [1, 1], [0, 0], [1, 1], False, [0, 0], 1
        )
        return build.view(build(edge.permute_copy.default, convolved, TO_CHANNELS_LAST), shape_of(node))
