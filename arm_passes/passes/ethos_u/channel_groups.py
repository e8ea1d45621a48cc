"""A ``CONV2D`` or ``DEPTHWISE_CONV2D`` with its ``RESCALE``
-> one of each for every 16 output channels, joined by ``CONCAT``

Vela encodes weights for the depth of the output block, which it picks anew at each input size. No block is
shallower than 16, so these weights come out the same in every bucket. A large model would get thousands of
groups that way, so it gets groups of 128 if each of its buckets has blocks that deep.
"""

from torch.fx import Node

from arm_passes.passes.ethos_u.channel_parts import SplitByChannels
from arm_passes.passes.ethos_u.vela_graph import is_depthwise, kind_of, multiplies_depth

WIDE_GROUP = 128


class SplitOutputChannelsPass(SplitByChannels):
    def is_split(self, conv: Node) -> bool:
        return kind_of(conv) == "CONV2D" or (is_depthwise(conv) and not multiplies_depth(conv))


class SplitIntoWideGroupsPass(SplitOutputChannelsPass):
    depth = WIDE_GROUP
