"""A convolution of more than 16 output channels on the U85, in 3-D or with a stride above 3
-> one for every 16 channels, joined by ``CONCAT``

Vela 5.2.0 makes one operation of each plane or tap of the kernel, and hands the sums from one to the next.
Where it copies weights into SRAM first, it may split an operation by channels, whose parts then start from
the sums of other channels.
"""

import math

from torch.fx import Node

from arm_passes.passes.ethos_u.channel_parts import SplitByChannels
from arm_passes.passes.ethos_u.vela_graph import absorbed_pad, is_depthwise, is_u85, kind_of, listed, sizes_of


class SplitStridedConvolutionsPass(SplitByChannels):
    def is_split(self, conv: Node) -> bool:
        stride, pad, dilation = (listed(each) for each in conv.args[3:6])
        weights = sizes_of(conv.args[1])  # type: ignore[arg-type]
        taps = math.prod(weights[:2] if kind_of(conv) == "DEPTHWISE_CONV2D" else weights[-3:-1])
        steps = [step for step, size in zip(stride[-2:], sizes_of(conv)[-3:-1], strict=True) if size > 1]
        # Without padding or dilation, vela makes one operation of each output position instead.
        is_dense = kind_of(conv) != "CONV3D" and not is_depthwise(conv)
        is_unrolled = is_dense and not (any(pad) or absorbed_pad(conv) or max(dilation) > 1)
        has_planes = kind_of(conv) == "CONV3D" and weights[1] > 1
        return is_u85() and (has_planes or (max(steps, default=1) > 3 and taps > 1 and not is_unrolled))
